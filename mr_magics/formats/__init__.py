"""Splits, readers, writers and the schema."""
