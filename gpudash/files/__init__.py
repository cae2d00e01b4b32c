"""Opens the files that torch writes, which anyone may have made."""
