"""What a finished fit says is wrong."""
