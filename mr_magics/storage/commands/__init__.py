"""Hadoop's file commands on every store. They return data and print nothing."""
