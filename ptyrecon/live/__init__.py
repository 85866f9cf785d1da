"""A scan that is still being recorded."""
