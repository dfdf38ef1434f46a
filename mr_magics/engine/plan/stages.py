"""What will run: steps as programs, and the stages that carry them out.

A stage is a map phase, and a reduce phase if it shuffles.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mr_magics.core.batch import InputPlan
from mr_magics.core.settings import Settings
from mr_magics.core.snapshot import StepSnapshot
from mr_magics.core.text import first_few
from mr_magics.engine.result import Part, PartSpec, Result, Rows
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.formats.schema.fields import Schema
from mr_magics.programs.program import Programs
from mr_magics.programs.selection import Draw
from mr_magics.programs.sorting import Limit, RowOrder
from mr_magics.step import Step
from mr_magics.storage.location import Location


@dataclass(frozen=True)
class BuiltStep:
    step: Step  # for its options
    programs: Programs
    title: str
    source: str = ""
    roots: Sequence[object] = ()  # the user's functions and classes, whose variables must travel
    attempts: Mapping[str, int] = field(default_factory=dict)  # by phase, in place of the setting
    log: str = ""  # the first lines of the job's log
    job_name: str = ""  # if its properties name the job
    emits_lines: bool = False  # its pairs are a command's lines, which text output leaves as they are
    adapt_input: Callable[[InputPlan], InputPlan] | None = None  # for a mapper that reads files its own way
    needs_files: str = ""  # the refusal, if a built-in step reads them in its place
    prepare: Callable[[], object] | None = None  # a worker calls it before it loads any of the job's code
    keep_lines: Callable[[], None] | None = None  # tells the programs that their result goes to a text folder
    is_python: bool = False  # all its code is, so it may be proved pure
    runs_files: Sequence[str] = ()  # the paths that its commands name, which may be programs


Build = Callable[[Step, Settings], list[BuiltStep]]
"""Makes the programs of a step, or of the several that its script holds. The engine's caller supplies it."""


@dataclass(frozen=True)
class StepSpec:
    """What a task must know of a step."""

    number: int
    conf: Mapping[str, str] = field(default_factory=dict)
    skip_bad_records: int = 0


@dataclass(frozen=True)
class StepRef:
    """One set of the job's programs, and the step that it works for."""

    step: StepSpec
    programs: int  # a place in `Plan.programs`
    draws: tuple[Draw, ...] = ()  # those of the input, if it reads one


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    plan: InputPlan
    split_size: int | None = None
    draws: tuple[Draw, ...] = ()  # samples that are taken as it is read


@dataclass(frozen=True)
class StageInput:
    """An input or an earlier stage, and the mappers that its records go through in one task."""

    source: Input | Stage
    steps: tuple[StepRef, ...] = ()


@dataclass(frozen=True, eq=False)
class Stage:
    step: int  # the one that shows its phases
    inputs: tuple[StageInput, ...]
    schema: Schema | None
    shuffle: StepRef | None = None
    parts: int | None = None  # as the user fixed it
    limit: Limit | None = None
    positional_keys: bool = False
    joined_on: tuple[str, ...] | None = None  # after a join, the fields that both its sides have
    order: RowOrder | None = None  # that its result is sorted by
    goes_to_text: bool = False

    def part_spec(self, folder: Location) -> PartSpec:
        return PartSpec(folder, self.schema, self.limit, self.goes_to_text)

    def result_of(self, parts: Sequence[Part], folder: ScratchFolder, classes: frozenset[type]) -> Result:
        spec, fixed = self.part_spec(folder.location), None
        rows = spec.rows_of(parts)
        if self.parts and self.shuffle and not self.limit:  # one for each reducer
            fixed = [replace(Rows.of([part.file]), names=rows.names) for part in parts]
        elif self.parts:
            fixed = rows.cut(self.parts)
        kinds = spec.kinds_of(parts, rows)
        if self.order and kinds.are_rows:  # only now is it known that no row has a field
            # The best rows may lack a later field that others have.
            replace(self.order, terms=self.order.terms[: 1 if self.limit else None]).check_among(
                tuple(kinds.by_name)
            )
        absent = [
            name for name in kinds.by_name if self.schema and kinds.are_rows and not kinds.has_values(name)
        ]
        notes = (f"No row has a value for the schema's {first_few(list(map(repr, absent)), 3)}",) * bool(
            absent
        )
        return Result(
            rows, folder, self.schema, classes, kinds, fixed, self.positional_keys, notes, self.joined_on
        )

    @property
    def map_steps(self) -> list[StepRef]:
        return [ref for stage_input in self.inputs for ref in stage_input.steps]


@dataclass
class Plan:
    stages: list[Stage] = field(default_factory=list)  # each after those that it reads
    steps: list[StepSnapshot] = field(default_factory=list)
    programs: list[Programs] = field(default_factory=list)
    built: dict[int, BuiltStep] = field(default_factory=dict)  # the user's steps, by number
    inputs: list[Input] = field(default_factory=list)
    files: list[Location] = field(default_factory=list)  # every input file

    def programs_of(self, ref: StepRef) -> Programs:
        return self.programs[ref.programs]

    def explain(self) -> str:
        lines = []
        for step in self.steps:
            sources = [*step.inputs, *(f"step {number}" for number in step.after)]
            fused = f", inside the maps of step {step.fused_into}" if step.fused_into else ""
            lines.append(f"step {step.number} ← {' + '.join(sources)}")
            lines.append(f"    {step.kind}{fused}: {step.title}")
            lines += (f"    {function}" for function in step.functions)
        return "\n".join(lines)
