"""Carries the user's code and the notebook's variables to the workers, and notices when they change."""
