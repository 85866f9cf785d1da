"""Designs: the typed schema, units, and the merging of files and overrides."""
