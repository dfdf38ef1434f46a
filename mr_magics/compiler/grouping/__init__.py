"""The grouped shuffle: pairs are grouped as they are emitted, so only distinct keys are sorted and merged."""
