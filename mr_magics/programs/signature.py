"""What a user's function takes."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, Literal

from mr_magics.errors import UsageError, brief

Function = Callable[..., Any]
ContextStyle = Literal["positional", "keyword"] | None


def context_style(function: Function, role: str, arguments: tuple[str, ...]) -> ContextStyle:
    """How the function takes a context after these arguments. One that cannot be called so is refused."""
    if not callable(function):
        raise UsageError(f"{role} must be a function, not {brief(function)}")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"{role} must be a plain function; remove its `async`")
    try:
        signature = _signature(function)
    except ValueError:  # some built-in functions describe no parameters
        return None
    style = _style(list(signature.parameters.values()), len(arguments))
    given = [*arguments, "context"] if style == "positional" else arguments
    try:
        signature.bind(*given, **({"context": None} if style == "keyword" else {}))
    except TypeError:
        plain, full = ", ".join(arguments), ", ".join([*arguments, "context"])
        raise UsageError(f"{role} must take ({plain}) or ({full}), but it takes {signature}") from None
    return style


def _signature(function: Function) -> inspect.Signature:
    """A decorator's wrapper has its own parameters, unless it passes on whatever it is given."""
    if isinstance(function, FunctionType) and not function.__code__.co_flags & inspect.CO_VARARGS:
        return inspect.signature(function, follow_wrapped=False)
    return inspect.signature(function)


def _style(parameters: list[inspect.Parameter], position: int) -> ContextStyle:
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(positional) > position:
        extra = positional[position]
        if extra.default is extra.empty or extra.name == "context":
            return "positional"
    return "keyword" if any(p.name == "context" for p in parameters[position:]) else None


def reads_first_argument(function: Function) -> bool:
    """False only when the function certainly ignores it."""
    if not isinstance(function, FunctionType) or not function.__code__.co_argcount:
        return True
    code = function.__code__
    name = code.co_varnames[0]
    if name in code.co_cellvars or {"locals", "vars", "eval", "exec", "f_locals"} & set(code.co_names):
        return True
    loads = (step.argval for step in dis.get_instructions(code) if "LOAD_FAST" in step.opname)
    return any(name in loaded if isinstance(loaded, tuple) else name == loaded for loaded in loads)
