"""One run from top to bottom: prepare, fit, judge, cure and record. Start at `run.py`."""
