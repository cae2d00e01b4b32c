"""The public names. Each checks its arguments and, where a process must do the work, sends it a command."""
