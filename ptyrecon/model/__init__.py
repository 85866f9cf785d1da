"""The unknowns of a reconstruction, and their first guesses."""
