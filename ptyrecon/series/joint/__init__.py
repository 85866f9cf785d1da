"""A volume that is fitted to the frames of all angles at once."""
