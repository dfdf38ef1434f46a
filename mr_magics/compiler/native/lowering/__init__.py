"""Follows every path through a function's syntax tree, finds each value's type, and writes LLVM IR."""
