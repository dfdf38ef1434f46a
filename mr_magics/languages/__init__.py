"""One folder for each language. Its `build.py` makes a step's programs, and its `run.py` runs them."""
