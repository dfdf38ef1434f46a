"""Turns a step, in any language, into programs.

A language is a folder beside this file. Its `build.py` has a class that is a `Script`, whose instances can
be a step's script. To claim files too, its `__init__.py` sets `SUFFIX`, and its `build.py` has
`from_source(source, name)`, which gives the `Script`. Python is the host: its files may define any steps.
"""

from __future__ import annotations

import os
import pkgutil
from dataclasses import replace
from functools import cache
from importlib import import_module

from mr_magics.core.errors import UsageError, brief
from mr_magics.core.settings import Settings
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.languages.hadoop import job_name, under_properties
from mr_magics.languages.mrjob.build import MRJobClass
from mr_magics.languages.python.build import python_step
from mr_magics.languages.python.script import is_mrjob_class, run_script, steps_defined
from mr_magics.languages.scripts import Script
from mr_magics.step import ARGS, Step
from mr_magics.storage.location import Location
from mr_magics.storage.paths import find_resource


def build(step: Step, settings: Settings) -> list[BuiltStep]:
    """One or more steps."""
    return [replace(built, job_name=job_name(built.step)) for built in _in_its_language(step, settings)]


def _in_its_language(step: Step, settings: Settings) -> list[BuiltStep]:
    if is_mrjob_class(step.script):
        return MRJobClass(step.script).build(step, settings)
    if ARGS in (step.conf or {}) and not str(step.script).lower().endswith(".py"):
        raise UsageError("args are for an MRJob class; give other jobs their settings with conf= or -D")
    if step.script is None:
        return [under_properties(step, lambda step: python_step(step, settings))]
    if isinstance(step.script, str | os.PathLike):
        return _from_file(os.fspath(step.script), step, settings)
    if isinstance(step.script, Script) and not isinstance(step.script, type):
        return step.script.build(step, settings)
    raise UsageError(f"a script is a {_suffixes()} file or an MRJob class, not {brief(step.script)}")


def _from_file(name: str, step: Step, settings: Settings) -> list[BuiltStep]:
    if name.lower().endswith(".py"):
        return _from_python_file(name, step, settings)
    for suffix, package in _languages().items():
        if name.lower().endswith(suffix):
            source = _text_of(find_resource(name, settings))
            script: Script = import_module(f"{package}.build").from_source(source, name)
            return script.build(step, settings)
    raise UsageError(f"a script is a {_suffixes()} file, not {name!r}")


def _from_python_file(name: str, step: Step, settings: Settings) -> list[BuiltStep]:
    source, namespace = run_script(find_resource(name, settings))
    steps = steps_defined(source, namespace, replace(step, script=None))
    if not any(inner.functions or inner.script for inner in steps):
        raise UsageError(f"{name} defines no mapper, reducer, steps or MRJob class")
    built: list[BuiltStep] = []
    for inner in steps:
        if is_mrjob_class(inner.script) and inner.script.__module__ == namespace["__name__"]:
            built += MRJobClass(inner.script, namespace["__file__"]).build(inner, settings)
        else:
            built += build(inner, settings)
    return [replace(one, source="" if i else source) for i, one in enumerate(built)]


@cache
def _languages() -> dict[str, str]:
    """The package of each language that claims files, by their suffix."""
    here = import_module(__package__)
    packages = (
        import_module(found.name)
        for found in pkgutil.iter_modules(here.__path__, f"{here.__name__}.")
        if found.ispkg
    )
    return {package.SUFFIX: package.__name__ for package in packages if hasattr(package, "SUFFIX")}


def _suffixes() -> str:
    return " or ".join([".py", *_languages()])


def _text_of(script: Location) -> str:
    try:
        return script.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{script} is not UTF-8 ({error}); save it as UTF-8") from None
