"""What will run: stages, each a map phase and perhaps a reduce phase, and the steps that they carry out."""

from __future__ import annotations

from dataclasses import dataclass, field

from mr_magics.engine.code.built import BuiltStep
from mr_magics.engine.head import Head
from mr_magics.engine.messages import Link
from mr_magics.formats.plan import InputPlan
from mr_magics.formats.schema import Schema
from mr_magics.programs.program import Programs
from mr_magics.snapshot import StepSnapshot
from mr_magics.storage.location import Location


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    plan: InputPlan
    split_size: int | None = None


@dataclass(frozen=True)
class Feed:
    """An input or an earlier stage, and the mappers that its records go through in one task."""

    source: Input | Stage
    links: tuple[Link, ...] = ()


@dataclass(frozen=True, eq=False)
class Stage:
    step: int  # the one that shows its phases
    feeds: tuple[Feed, ...]
    schema: Schema | None
    shuffle: Link | None = None
    parts: int | None = None  # as the user fixed it
    head: Head | None = None
    positional_keys: bool = False


@dataclass
class Plan:
    stages: list[Stage] = field(default_factory=list)  # each after those that it reads
    steps: list[StepSnapshot] = field(default_factory=list)
    programs: list[Programs] = field(default_factory=list)
    built: dict[int, BuiltStep] = field(default_factory=dict)  # the user's steps, by number
    inputs: list[Input] = field(default_factory=list)
    files: list[Location] = field(default_factory=list)  # every input file

    def explain(self) -> str:
        lines = []
        for step in self.steps:
            sources = [*step.inputs, *(f"step {number}" for number in step.after)]
            fused = f", inside the maps of step {step.fused_into}" if step.fused_into else ""
            lines.append(f"step {step.number} ← {' + '.join(sources)}")
            lines.append(f"    {step.kind}{fused}: {step.title}")
            lines += (f"    {function}" for function in step.functions)
        return "\n".join(lines)
