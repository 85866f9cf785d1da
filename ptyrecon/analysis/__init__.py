"""What a result says: diagnoses, resolution and scores. It never sees a live model."""
