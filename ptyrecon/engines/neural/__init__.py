"""The engine in which a network generates the object."""
