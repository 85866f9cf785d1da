"""Brings the scans of a series onto one grid. No function here holds more than two of them at a time."""
