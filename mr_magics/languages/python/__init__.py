"""Plain Python functions, from a cell or a script."""
