"""Where this process stands among the ranks, and how it talks to the others."""
