"""What the commands do, each as a few calls of `fit`."""
