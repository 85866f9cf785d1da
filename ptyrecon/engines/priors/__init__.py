"""What is assumed where the frames cannot tell."""
