"""Finding the scan's axes, its rotation and the defocus."""
