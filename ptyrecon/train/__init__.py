"""`fit`, the Trainer, its guard against blow-ups, and checkpoints."""
