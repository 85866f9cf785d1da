"""Simulated scans, in float64 NumPy that shares no code with the kernel."""
