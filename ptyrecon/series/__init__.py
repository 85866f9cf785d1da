"""Many scans from one design. Start at `run.py`."""
