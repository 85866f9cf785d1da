"""Files: the formats of scans, and what a run writes."""
