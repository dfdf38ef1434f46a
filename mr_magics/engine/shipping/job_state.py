"""The driver's side of the rules for state: what each phase's functions reach, and what earlier ones left."""

from __future__ import annotations

import operator
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from mr_magics.engine.plan.stages import BuiltStep, Plan, Stage, StepRef
from mr_magics.engine.shipping.captures import Captures
from mr_magics.engine.shipping.environment import DECIMAL, GENERATORS, SETTINGS, reseed
from mr_magics.engine.shipping.task_code import StateLeft, StateRules, Use
from mr_magics.engine.shipping.variables import Reach
from mr_magics.storage.location import Location


@dataclass(frozen=True)
class StepUses:
    """What one step's functions do with the notebook's variables, in a map or in a reduce phase."""

    uses: tuple[Use, ...] = ()
    plain_changes: tuple[str, ...] = ()  # known from the code alone
    trial: Reach = field(default_factory=Reach)
    watches_large: bool = False  # each task has to go through a large variable

    def __add__(self, other: StepUses) -> StepUses:
        changes = tuple(dict.fromkeys(self.plain_changes + other.plain_changes))
        return StepUses(
            self.uses + other.uses,
            changes,
            self.trial | other.trial,
            self.watches_large or other.watches_large,
        )

    @property
    def reach(self) -> Reach:
        return reduce(operator.or_, (use.reach for use in self.uses), Reach())

    def hooks_may_change(self, other: Reach) -> bool:
        """The last split's hooks leave their variables to later phases."""
        return any(use.hooks and use.reach.may_change and use.reach.meets(other) for use in self.uses)


def phase_uses(
    steps: Mapping[int, BuiltStep],
    refs: Iterable[StepRef],
    phase: str,
    captures: Captures,
    classes: Sequence[type] = (),
) -> StepUses:
    """`classes` are those of the input's values, whose methods any function may call."""
    own = {ref.programs: steps.get(ref.step.number) for ref in refs}
    found = (_step_uses(built, number, phase, captures, classes) for number, built in own.items() if built)
    return sum(found, StepUses())


def _step_uses(
    built: BuiltStep, programs: int, phase: str, captures: Captures, classes: Sequence[type]
) -> StepUses:
    step = built.step
    if step.script is not None:  # Hadoop's contract: each task, and each split, starts afresh
        has_code = any(map(callable, built.roots))
        return StepUses((Use(programs, "script", captures.reach(built.roots), is_split=True),) * has_code)
    functions = {
        **step.functions,
        **({"sort_values": step.sort_values} if callable(step.sort_values) else {}),
    }
    initialized, found = captures.reach([step.worker_init]), StepUses()
    for role in ("mapper", "combiner", "sort_values") if phase == "map" else ("reducer",):
        hooks = [functions[name] for name in (f"{role}_init", f"{role}_final") if name in functions]
        if role not in functions and not hooks:
            continue
        reach = captures.reach([functions.get(role), *hooks, *classes])
        use = Use(programs, role, reach, captures.reach(hooks) if hooks else None, step.state == "split")
        exempt = initialized | (use.hooks or Reach())
        keys = [] if use.is_split else captures.plain_changes(functions.get(role))
        variables = captures.variables
        large = any(key in reach for key in variables.large - variables.read_only)
        found += StepUses(
            (use,), tuple(variables.label(key) for key in keys if key not in exempt), watches_large=large
        )
    if phase == "map" and step.combiner:
        found = replace(found, trial=captures.reach(built.roots))
    return found


class JobState:
    """Made as the job is submitted. The job's thread then takes its phases in turn."""

    def __init__(self, plan: Plan, captures: Captures, classes: Sequence[type]) -> None:
        self._phases: dict[tuple[Stage, str], StepUses] = {}
        for stage in plan.stages:
            self._phases[stage, "map"] = phase_uses(plan.built, stage.map_steps, "map", captures, classes)
            reduces = filter(None, [stage.shuffle])
            self._phases[stage, "reduce"] = phase_uses(plan.built, reduces, "reduce", captures, classes)
        self._initialized = captures.reach(built.step.worker_init for built in plan.built.values())
        self._left: dict[tuple[Stage, str], Sequence[StateLeft]] = {}
        self._generators = {name: SETTINGS[name].get() for name in GENERATORS}
        self._kernel_generators = self._generators

    @property
    def has_python(self) -> bool:
        return any(phase.uses for phase in self._phases.values())

    def uses(self, stage: Stage, phase: str) -> StepUses:
        return self._phases[stage, phase]

    def rules(self, stage: Stage, phase: str) -> StateRules:
        order, own = list(self._phases), self._phases[stage, phase]
        place = order.index((stage, phase))
        earlier = [left for before in order[:place] for left in self._left.get(before, ())]
        saved: list[Location | None] = [None, *(left.saved for left in earlier if left.saved)]
        later = sum((self._phases[after] for after in order[place + 1 :]), StepUses()).reach
        return StateRules(
            own.uses,
            later=later,
            trial=own.trial,
            saved=saved[-1],
            process=_process(earlier),
            seed=f"{place}",
        )

    def inherits(self, stage: Stage, phase: str) -> bool:
        """Whether it starts from other variables than the notebook's."""
        rules = self.rules(stage, phase)
        return bool(rules.saved) or DECIMAL in rules.process

    def has_separate_tasks(self, stage: Stage, phase: str) -> bool:
        """Whether a task that changes nothing does the same wherever it stands, and in any job."""
        own, later = self._phases[stage, phase], self.rules(stage, phase).later
        return not (self.inherits(stage, phase) or own.plain_changes or own.hooks_may_change(later))

    def may_leave(self, stage: Stage, changes_state: bool) -> bool:
        """Whether later stages may read what this one does to the variables."""
        own, later = (
            self._phases[stage, "map"] + self._phases[stage, "reduce"],
            self.rules(stage, "reduce").later,
        )
        return own.hooks_may_change(later) or (changes_state and later != Reach())

    def reducer_stands_alone(self, stage: Stage) -> bool:
        """Whether it changes no variable, and reads none that a hook may set."""
        maps, reach = self._phases[stage, "map"], self._phases[stage, "reduce"].reach
        return not (reach.may_change or maps.hooks_may_change(reach) or self._initialized.meets(reach))

    def reducer_may_see_changes(self, stage: Stage, maps_change_state: bool) -> bool:
        maps, reach = self._phases[stage, "map"], self._phases[stage, "reduce"].reach
        return (maps_change_state and maps.reach.meets(reach)) or self.inherits(stage, "map")

    def keep(self, stage: Stage, phase: str, left: Sequence[StateLeft]) -> None:
        """What the phase's tasks have left, in their order."""
        self._left[stage, phase] = left

    def lend_generators(self) -> None:
        """Jobs that run side by side must not draw the same numbers, so the kernel moves on to others."""
        if any(phase.reach.is_random for phase in self._phases.values()):
            reseed("random", random.randbytes(32))
            reseed("numpy.random", np.random.bytes(32))
            self._kernel_generators = {name: SETTINGS[name].get() for name in GENERATORS}

    def return_generators(self) -> None:
        """They go on from where the job left them, as after a loop, unless the kernel has used them since."""
        left = self._generators | _process(one for phase in self._phases for one in self._left.get(phase, ()))
        for name in GENERATORS:
            if not SETTINGS[name].differs(self._kernel_generators[name]):
                SETTINGS[name].ensure(left[name])


def _process(left: Iterable[StateLeft]) -> dict[str, Any]:
    return {name: value for one in left for name, value in one.process.items()}
