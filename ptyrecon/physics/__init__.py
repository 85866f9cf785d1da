"""Optics, noise models and the operators of the forward model, on arrays alone."""
