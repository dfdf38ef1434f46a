"""MapReduce in a Jupyter cell."""
