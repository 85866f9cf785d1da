"""Crystal files and their potentials, for simulations and truths."""
