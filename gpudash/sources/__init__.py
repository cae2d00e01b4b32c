"""What a dashboard or a call can read from: this process, a published one, a recording or a file."""
