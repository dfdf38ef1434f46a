"""Runs a job's stages from the kernel, and keeps the record of how they went."""
