"""Runs a plan on columns."""
