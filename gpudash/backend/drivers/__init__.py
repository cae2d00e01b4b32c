"""GPU drivers. `interface` says what gpudash needs of one, each vendor has a folder, and `selected` picks it."""
