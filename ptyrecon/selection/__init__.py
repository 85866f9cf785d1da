"""Choosing the model: calibration, trials, cures and the verdict."""
