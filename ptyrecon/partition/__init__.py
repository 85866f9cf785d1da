"""Which rank has which frames, and which pixels of the object."""
