"""Key order, sorted runs, key ranges and the merge. It knows only columns."""
