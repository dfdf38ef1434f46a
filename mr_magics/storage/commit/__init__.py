"""Replaces or adds to an output folder in one step, or as nearly as its store allows."""
