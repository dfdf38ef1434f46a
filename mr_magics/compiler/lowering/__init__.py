"""Walks a function's syntax tree and builds its plan."""
