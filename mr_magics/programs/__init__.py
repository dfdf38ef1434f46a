"""User code as batch transformers."""
