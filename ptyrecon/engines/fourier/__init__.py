"""The gradient engine for Fourier ptychography, where the object is a spectrum and the probe a pupil."""
