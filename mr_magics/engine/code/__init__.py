"""The user's code: what a step is, and how it reaches the workers."""
