"""A model of torch's caching allocator, and the predictions that come of replaying a history through it."""
