"""Estimates of the loss's curvature, which turn the gradients of object and probe into steps."""
