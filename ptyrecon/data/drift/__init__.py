"""How the beam moves over the detector."""
