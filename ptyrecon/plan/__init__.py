"""What a run will do, worked out without reading a frame."""
