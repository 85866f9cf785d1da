"""Ways to run the forward model and its adjoint, and the selector that chooses among them."""
