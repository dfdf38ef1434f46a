"""One rule for each operation: the nodes that compute it, and the guards under which they are exact.

A rule takes the builder and the operation's arguments. Importing a module registers its rules.
"""

from mr_magics.compiler.rules import context, conversions, library, reductions

__all__ = ["context", "conversions", "library", "reductions"]
