"""Paths, globs and file commands over fsspec."""
