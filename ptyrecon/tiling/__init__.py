"""Fourier ptychography over a whole field of view: each tile is an ordinary fit, and they are joined."""
