"""Runs on a worker: one attempt at one task."""
