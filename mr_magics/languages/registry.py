"""Turns a step, in any language, into programs."""

from __future__ import annotations

import os
from dataclasses import replace

from mr_magics.core.errors import UsageError, brief
from mr_magics.core.settings import Settings
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.languages.hadoop import job_name, under_properties
from mr_magics.languages.javascript.build import JavaScript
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
    raise UsageError(f"a script is a .py or .js file or an MRJob class, not {brief(step.script)}")


def _from_file(name: str, step: Step, settings: Settings) -> list[BuiltStep]:
    if name.lower().endswith(".js"):
        return JavaScript(_text_of(find_resource(name, settings)), name).build(step, settings)
    if not name.lower().endswith(".py"):
        raise UsageError(f"a script is a .py or .js file, not {name!r}")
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


def _text_of(script: Location) -> str:
    try:
        return script.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{script} is not UTF-8 ({error}); save it as UTF-8") from None
