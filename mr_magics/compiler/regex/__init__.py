"""Translates Python's regular expressions for Rust's engine, where both provably mean the same."""
