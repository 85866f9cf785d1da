"""A run from start to end: the plan, the Trainer, checkpoints, and what rank 0 records."""
