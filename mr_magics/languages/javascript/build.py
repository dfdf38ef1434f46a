"""A step written in JavaScript."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from mr_magics.core.errors import UsageError
from mr_magics.core.settings import Settings
from mr_magics.core.task import TaskContext
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.languages.hadoop import under_properties
from mr_magics.languages.javascript.run import (
    JavaScriptCombiner,
    JavaScriptFunctions,
    JavaScriptMapper,
    JavaScriptReducer,
)
from mr_magics.languages.javascript.session import FUNCTIONS, ScriptFunction, ScriptSource, Session
from mr_magics.languages.javascript.v8 import open_v8
from mr_magics.languages.scripts import with_options
from mr_magics.programs.combiner_check import CombinerCheck
from mr_magics.programs.program import Programs
from mr_magics.programs.sink import ColumnSink
from mr_magics.step import Step

_KIND = "typeof {0} === 'undefined' ? '' : Object.prototype.toString.call({0}).slice(8, -1)"


@dataclass(frozen=True)
class JavaScript:
    """A script that defines `map`, `reduce` or both, and perhaps `combine`. Errors call it `name`."""

    source: str = field(repr=False)
    name: str

    def build(self, step: Step, settings: Settings) -> list[BuiltStep]:
        return [under_properties(step, self._built)]

    def _built(self, step: Step) -> BuiltStep:
        source = ScriptSource(self.source, self.name)
        roles = self._roles(source, step)
        reduces = "reducer" in roles
        if "combiner" in roles and not reduces:
            raise UsageError(f"{self.name}: combine needs a reduce; to use it as both, add: reduce = combine")
        # A key function in Python would see the values, so their types must be exact.
        exact = callable(step.sort_values)
        as_json = roles == ["mapper", "reducer"] and not step.sort_values
        mapper = ScriptFunction(source, "mapper", reduces, exact, as_json)
        combiner = ScriptFunction(source, "combiner", True, exact)
        reducer = ScriptFunction(source, "reducer", as_json=as_json)
        check = CombinerCheck(JavaScriptFunctions(combiner, reducer), step.sort_values)
        programs = Programs(
            JavaScriptMapper(mapper) if "mapper" in roles else None,
            JavaScriptCombiner(combiner) if "combiner" in roles else None,
            JavaScriptReducer(reducer) if reduces else None,
            combiner_check=check if "combiner" in roles else None,
        )
        title = " → ".join(FUNCTIONS[role] for role in roles)
        return BuiltStep(step, with_options(programs, step), title, self.source, [step.sort_values])

    def _roles(self, source: ScriptSource, step: Step) -> list[str]:
        task = TaskContext(conf=step.conf or {})
        with open_v8(task.check) as v8:
            session = Session(
                ScriptFunction(source, "mapper"), v8, ColumnSink(lambda pairs: None, task), task
            )
            if failure := session.load():
                places = [f", line {frame.line}" for frame in failure.frames[-1:]]
                raise UsageError(f"{self.name}{''.join(places)}: {failure.reason}")
            roles = [role for role in FUNCTIONS if self._defines(session, role)]
        if not {"mapper", "reducer"} & set(roles):
            raise UsageError(
                f"{self.name} defines no map or reduce; write: map = function (key, value, context) {{ ... }}"
            )
        return roles

    def _defines(self, session: Session, role: str) -> bool:
        name = FUNCTIONS[role]
        kind = session.evaluate(_KIND.format(name))
        if kind and kind != "Function":
            raise UsageError(
                f"{self.name}: {name} must be a plain function that calls context.write, not {kind}"
            )
        for near in () if kind else (role, role.title(), name.title()):
            mentions = re.findall(rf"\b{near}\b", re.sub(r"//.*|/\*[\s\S]*?\*/", "", self.source))
            if len(mentions) == 1 and session.evaluate(f"typeof {near} === 'function' && {near} !== Map"):
                raise UsageError(f"{self.name}: nothing uses the function {near}; name it {name}")
        return bool(kind)


from_source = JavaScript  # what the registry calls for a file with our suffix
