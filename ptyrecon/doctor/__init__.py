"""`ptyrecon doctor`: checks of this machine and these ranks."""
