"""Scans: their files, their geometry, and their division among the ranks."""
