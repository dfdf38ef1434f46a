"""The standard library's modules as rules."""

from mr_magics.compiler.native.stdlib import addresses, dates, iterators, json_text, modules, patterns

__all__ = ["addresses", "dates", "iterators", "json_text", "modules", "patterns"]
