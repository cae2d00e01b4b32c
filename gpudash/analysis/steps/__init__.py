"""Training steps: what a stack sample shows, where the time goes, and whether a change helped."""
