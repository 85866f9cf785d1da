"""The Python interface. docs/python.md describes it; torch is imported only once it is needed."""
