"""What a run leaves behind. This package reads results, never a live model, and does not import torch."""
