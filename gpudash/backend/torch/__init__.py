"""Everything that calls torch. Nothing here imports it until the user has, or has asked for something that needs it."""
