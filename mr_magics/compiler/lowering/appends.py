"""A function that only appends its pairs to a list and returns it is read as one that yields them."""

from __future__ import annotations

import ast
import copy

from mr_magics.compiler.lowering.carried import names


def as_generator(definition: ast.FunctionDef) -> ast.FunctionDef:
    """The definition itself, if it is not such a function."""
    match definition.body[-1]:
        case ast.Return(ast.Name(pairs)):
            pass
        case _:
            return definition
    empty = ast.dump(ast.parse(f"{pairs} = []").body[0])
    start = next((i for i, statement in enumerate(definition.body) if ast.dump(statement) == empty), None)
    if start is None or any(isinstance(part, ast.Yield | ast.YieldFrom) for part in ast.walk(definition)):
        return definition
    rewritten, yields = copy.deepcopy(definition), _Yields(pairs)
    rewritten.body[start:] = map(yields.visit, rewritten.body[start + 1 :])
    return definition if yields.drops_pairs or names(ast.expr_context, rewritten)[pairs] else rewritten


class _Yields(ast.NodeTransformer):
    def __init__(self, pairs: str) -> None:
        self._pairs = pairs
        self.drops_pairs = False

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        match node.value:
            case ast.Call(ast.Attribute(ast.Name(self._pairs), "append" | "extend" as name), [added], []):
                node.value = ast.copy_location(
                    (ast.Yield if name == "append" else ast.YieldFrom)(added), node
                )
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        self.drops_pairs |= getattr(node.value, "id", None) != self._pairs
        return ast.copy_location(ast.Return(None), node)
