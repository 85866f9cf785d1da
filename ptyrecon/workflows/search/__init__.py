"""Finds the model that a scan needs: the evidence, the remedies, their trials, and the choice among them."""
