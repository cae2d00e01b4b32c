"""What the public names are: thin facades over the other layers."""
