"""How a variable may pass from one round of a loop to the next: as a total, or as the previous item."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from mr_magics.compiler.folds import increment

CARRIED = "carries a value from one round of a loop to later code"


def names(use: type, *trees: ast.AST) -> Counter[str]:
    parts = (part for tree in trees for part in ast.walk(tree))
    return Counter(part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, use))


def totals(loop: ast.For) -> list[str]:
    """The variables that the loop adds to and does not otherwise touch."""
    added: Counter[str] = Counter()
    for statement in ast.walk(loop):
        if found := increment(statement):
            added[found[0]] += 1 if isinstance(statement, ast.AugAssign) else 2
    uses = names(ast.expr_context, loop.target, *loop.body)
    return [name for name, count in added.items() if uses[name] == count]


def previous_items(loop: ast.For) -> dict[str, str]:
    """The variables that every round sets to one of its targets, as in `last = item`."""
    if any(isinstance(part, ast.Continue) for part in ast.walk(loop)):
        return {}
    targets, assigned, found = names(ast.Store, loop.target), names(ast.Store, *loop.body), {}
    for statement in loop.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Name(source)) if name not in targets:
                if source in targets and not assigned[source] and assigned[name] == 1:
                    found[name] = source
    return found


def other_carried(loop: ast.For) -> ast.Name | None:
    """Where a round reads any other variable before it sets it."""
    unset = names(ast.Store, *loop.body).keys() - {*names(ast.Store, loop.target), *totals(loop)}
    unset -= previous_items(loop).keys()
    for use in (use for statement in loop.body for use in _in_order(statement)):
        if use.id in unset and isinstance(use.ctx, ast.Load):
            return use
        unset.discard(use.id)
    return None


def _in_order(tree: ast.AST) -> Iterator[ast.Name]:
    children = list(ast.iter_child_nodes(tree))
    match tree:
        case ast.Name():
            yield tree
        case ast.AugAssign(ast.Name(name)):
            yield ast.copy_location(ast.Name(name, ast.Load()), tree)
        case ast.Assign() | ast.NamedExpr():
            children = children[-1:] + children[:-1]
        case ast.ListComp() | ast.GeneratorExp():
            children = children[1:] + children[:1]
        case ast.IfExp(test, yes, no):
            children = [test, yes, no]
    for child in children:
        yield from _in_order(child)
