"""Times ptyrecon against other programs. See docs/benchmarks.md."""
