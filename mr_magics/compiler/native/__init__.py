"""A compiler from a subset of Python to machine code, with its runtime and library written in that subset."""
