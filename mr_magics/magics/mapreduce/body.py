"""Runs the body of a `%%mapreduce` cell as IPython runs any cell."""

from __future__ import annotations

import ast
import re
from typing import TYPE_CHECKING, Any

from mr_magics.errors import UsageError, shown_as
from mr_magics.magics.tracebacks import users_frames_only
from mr_magics.programs.mrjob.importing import stand_ins_for

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_LAUNCHER = re.compile(r"if __name__ == '__main__':\n +\w+\.run\(\)")


def run_body(shell: InteractiveShell, body: str) -> str:
    """Gives the plain Python that ran. Blank lines at the start are kept, so that line numbers hold."""
    code = re.sub(r"\A(?:[^\S\n]*\n)+", "", body)
    source: str = "\n" * (body.count("\n") - code.count("\n")) + shell.transform_cell(code)
    running = shell.displayhook.exec_result
    name = shell.compile.cache(source, (running and running.execution_count) or shell.execution_count)
    compiled = _compile(shell, source, name)
    with stand_ins_for(source), users_frames_only(shell):
        exec(compiled, shell.user_global_ns, shell.user_ns)
    return source


def _compile(shell: InteractiveShell, source: str, name: str) -> Any:
    try:
        tree = shell.transform_ast(shell.compile.ast_parse(source, name))
        # A pasted mrjob script ends by starting itself with the command line, which here is the kernel's.
        tree.body = [node for node in tree.body if not _is_launcher(node)]
        return shell.compile(tree, name, "exec")
    except SyntaxError as error:
        # IPython would show a SyntaxError from inside a magic under all of our frames.
        mistake = UsageError(f"{type(error).__name__} in line {error.lineno}: {error.msg}")
        raise shown_as(mistake, shell.SyntaxTB.structured_traceback(type(error), error, None)) from error


def _is_launcher(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and bool(_LAUNCHER.fullmatch(ast.unparse(node)))
