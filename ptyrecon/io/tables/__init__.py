"""Tables in text files: positions, angles and energies."""
