"""What a sample of the frames shows of the detector."""
