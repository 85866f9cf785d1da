"""Pure functions of tensors: optics, noise models and the fused kernel."""
