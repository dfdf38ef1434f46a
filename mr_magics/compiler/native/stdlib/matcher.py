"""Writes a pattern as a backtracking matcher that tries things in the order that Python's does.

The code for each node falls through on success, and else jumps to `fail`. That pops an entry from a stack at
the top of the arena: where to resume, and two words. An entry may also just put back a word that was changed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mr_magics.compiler.native.lowering.intrinsics import mask_of_ranges
from mr_magics.compiler.native.lowering.ir import BasicBlock, Word
from mr_magics.compiler.native.lowering.rules import intrinsic
from mr_magics.compiler.native.lowering.statements import Lowering
from mr_magics.compiler.native.lowering.types import STR
from mr_magics.compiler.native.lowering.values import Value, boolean, integer
from mr_magics.compiler.native.runtime import text, unicode
from mr_magics.compiler.native.runtime.machine import Machine, Region
from mr_magics.compiler.native.stdlib import pattern_tree as tree
from mr_magics.compiler.native.stdlib.pattern_tree import (
    Anchor,
    Characters,
    Choice,
    Group,
    Look,
    Reference,
    Repeat,
)

_ENTRY = 24
_MOST_RANGES = 5
_WIDE = frozenset(range(128, 256))
_EVERY = frozenset(range(256))
_NEWLINE = 10


@dataclass(frozen=True)
class Rest:
    """What comes after a node: the bytes that it can start with, and whether it is sure to match."""

    first: frozenset[int] = _EVERY
    is_sure: bool = False

    def __or__(self, other: Rest) -> Rest:
        return Rest(self.first | other.first, self.is_sure or other.is_sure)


def _possible(characters: Characters) -> frozenset[int]:
    return characters.bytes | _WIDE if characters.wide is None else characters.bytes


def _before(sequence: tree.Sequence, rest: Rest) -> Rest:
    """The rest, with this sequence in front."""
    for node in reversed(sequence):
        match node:
            case Characters():
                rest = Rest(_possible(node))
            case Group(_, body):
                rest = _before(body, rest)
            case Choice(options):
                first, *others = (_before(option, rest) for option in options)
                rest = first
                for other in others:
                    rest |= other
            case Repeat(body, least):
                inside = Rest(_before(body, Rest()).first)
                rest = inside if least else inside | rest
            case Anchor("Z" | "$" | "end"):
                rest = Rest(frozenset({_NEWLINE}))
            case _:
                rest = Rest()
    return rest


@intrinsic(bool)
def matches(lowering: Lowering, pattern: Value, how: Value, subject: Value, *rest: Value) -> Value:
    """Takes also where to start, whether an empty match there is refused, and where to store the spans."""
    module, key = lowering.code.module, (pattern.known, how.known)
    if key not in module.matchers:
        nodes = tree.tree_of(pattern.known)
        inner = lowering.beside(f"matcher.{len(module.matchers)}", 6, 1, "internal")
        _Writer(inner, pattern.known).write(nodes, how.known)
        module.matchers[key] = inner.code.name
    start, meta = lowering.words(subject)
    end = lowering.code.binary("add", start, lowering.code.binary("lshr", meta, 1))
    status, found = lowering.code.call(
        module.matchers[key], [lowering.machine, start, end, *map(lowering.word, rest)], 1
    )
    lowering.guard(lowering.code.compare("eq", status, 0))
    return boolean(found)


class _Writer:
    def __init__(self, lowering: Lowering, pattern: Any) -> None:
        self.lowering, self.code, self.pattern = lowering, lowering.code, pattern
        self.is_bytes = isinstance(pattern.pattern, bytes)
        _, self.start, self.end, self.first, self.must_advance, self.spans = self.code.parameters
        self.position, self.stack, self.a, self.b = (self.code.variable() for _ in range(4))
        self.fail = self.code.new_block()
        self.resumes: dict[int, BasicBlock] = {}
        arena = self.add(lowering.machine, vars(Machine)["arena"].offset)
        self.bottom, self.limit = (lowering.load_field(arena, field) for field in (Region.at, Region.end))

    def write(self, nodes: tree.Sequence, how: str) -> None:
        code, origin, none = self.code, self.code.variable(), self.code.new_block()
        for number in set(range(self.pattern.groups + 1)) - tree.always_matched(self.pattern):
            code.store(self.add(self.spans, 16 * number), 0)
        code.put(self.stack, self.bottom)
        code.put(self.position, self.first)
        attempt = self.here()
        searches = how == "search" and not (nodes and isinstance(nodes[0], Anchor) and nodes[0].kind == "A")
        if searches and (first := _before(nodes, Rest()).first) != _EVERY and self._takes_a_character(nodes):
            self.scan(_EVERY - first)
            self.need(code.compare("ult", self.at(), self.end), none)
        code.put(origin, self.at())
        self.sequence(
            nodes, Rest(frozenset()) if how == "fullmatch" else Rest(is_sure=True), may_be_undone=False
        )
        if how == "fullmatch":
            self.need(code.compare("eq", self.at(), self.end))
        self.need(
            code.negate(code.binary("and", self.must_advance, code.compare("eq", self.at(), self.first)))
        )
        code.store(self.spans, code.get(origin))
        code.store(self.add(self.spans, 8), self.at())
        code.finish([0, 1])
        self._backtrack(exhausted := code.new_block() if searches else none)
        if searches:
            code.block = exhausted
            self.lowering.poll()
            code.put(self.position, code.get(origin))
            self.need(code.compare("ult", self.at(), self.end), none)
            self.step(1)
            code.jump(attempt)
        code.block = none
        code.finish([0, 0])

    def _takes_a_character(self, nodes: tree.Sequence) -> bool:
        match nodes:
            case (Characters(), *_):
                return True
            case (Group(_, body), *_):
                return self._takes_a_character(body)
            case (Choice(options), *_):
                return all(map(self._takes_a_character, options))
            case (Repeat(body, least), *others):
                return self._takes_a_character(body) and (least > 0 or self._takes_a_character(tuple(others)))
        return False

    def _backtrack(self, exhausted: BasicBlock) -> None:
        code = self.code
        code.block = self.fail
        if not self.resumes:
            code.jump(exhausted)
            return
        self.need(code.compare("ne", code.get(self.stack), self.bottom), exhausted)
        self.lowering.poll()
        code.put(self.stack, entry := self.add(code.get(self.stack), -_ENTRY))
        code.put(self.a, code.load(self.add(entry, 8)))
        code.put(self.b, code.load(self.add(entry, 16)))
        code.switch(code.load(entry), self.resumes, exhausted)

    # Small steps

    def add(self, a: Word, b: Word) -> Word:
        return self.code.binary("add", a, b)

    def at(self) -> Word:
        return self.code.get(self.position)

    def here(self) -> BasicBlock:
        """Starts a block that can be jumped to."""
        self.code.jump(block := self.code.new_block())
        self.code.block = block
        return block

    def need(self, truth: Word, otherwise: BasicBlock | None = None) -> None:
        self.code.branch(truth, good := self.code.new_block(), otherwise or self.fail)
        self.code.block = good

    def push(self, resume: BasicBlock, a: Word, b: Word = 0) -> None:
        code, entry = self.code, self.code.get(self.stack)
        number = next((n for n, block in self.resumes.items() if block is resume), len(self.resumes))
        self.resumes[number] = resume
        self.lowering.guard(code.compare("ult", entry, self.limit))
        self.lowering.store(entry, [number, a, b])
        code.put(self.stack, self.add(entry, _ENTRY))

    def elsewhere(self, write: Callable[[], None]) -> BasicBlock:
        """A block that does this, away from the current one."""
        here, block = self.code.block, self.code.new_block()
        self.code.block = block
        write()
        self.code.block = here
        return block

    def change(self, get: Callable[[], Word], put: Callable[[Word], None], new: Word) -> None:
        """Changes a word until the matcher backtracks to here."""

        def undo() -> None:
            put(self.code.get(self.a))
            self.code.jump(self.fail)

        self.push(self.elsewhere(undo), get())
        put(new)

    def change_variable(self, variable: str, new: Word) -> None:
        self.change(lambda: self.code.get(variable), lambda word: self.code.put(variable, word), new)

    def step(self, direction: int) -> None:
        """Over one character, which is known to be there."""
        code, again = self.code, self.here()
        code.put(self.position, at := self.add(self.at(), direction))
        if not self.is_bytes:
            is_inside = code.compare("eq", code.binary("and", code.load(at, 8), 0xC0), 0x80)
            code.branch(
                code.binary("and", is_inside, code.compare("ult", at, self.end)),
                again,
                done := code.new_block(),
            )
            code.block = done

    def is_among(self, byte: Word, codes: frozenset[int]) -> Word:
        if len(tree.byte_ranges(codes)) != 2:
            return self.code.load(
                self.add(self.code.module.data(bytes(code in codes for code in range(256))), byte), 8
            )
        low, high = min(codes), max(codes)
        return self.code.compare("ult", self.add(byte, -low), high - low + 1)

    def scan(self, codes: frozenset[int]) -> None:
        """Over all the bytes that are among these."""
        code, members, others = self.code, tree.byte_ranges(codes), tree.byte_ranges(_EVERY - codes)
        if not others:
            code.put(self.position, self.end)
            return
        again, done = self.here(), code.new_block()
        self.need(code.compare("ult", at := self.at(), self.end), done)
        if min(len(members), len(others)) > 2 * _MOST_RANGES or not members:
            self.need(self.is_among(code.load(at, 8), codes), done)
            code.put(self.position, self.add(at, 1))
            code.jump(again)
        else:
            mask = mask_of_ranges(self.lowering, at, min(others, members, key=len))
            stops = mask if len(others) <= len(members) else code.binary("xor", mask, -1)
            zeros = code.call_c("llvm.cttz.i64", "i64", [f"i64 {stops}", "i1 false"])
            following = self.add(at, code.binary("lshr", zeros, 2))
            code.put(
                self.position, code.select(code.compare("ult", following, self.end), following, self.end)
            )
            code.branch(code.compare("eq", stops, 0), again, done)
        code.block = done

    def character(self, characters: Characters, otherwise: BasicBlock | None = None) -> None:
        code, otherwise = self.code, otherwise or self.fail
        self.need(code.compare("ult", at := self.at(), self.end), otherwise)
        byte, done = code.load(at, 8), code.new_block()
        if characters.wide is not False:
            self.need(
                code.compare("ult", byte, 128),
                self.elsewhere(lambda: self._wide(characters, otherwise, done)),
            )
        self.need(self.is_among(byte, characters.bytes), otherwise)
        code.put(self.position, self.add(at, 1))
        code.jump(done)
        code.block = done

    def _wide(self, characters: Characters, otherwise: BasicBlock, done: BasicBlock) -> None:
        if characters.wide:
            self.step(1)
        else:
            module = self.code.module
            given = [self.at(), module.memory(characters, unicode.PLANE), module.address_of(characters)]
            is_member, following = self.lowering.call_native(
                unicode.is_member, list(map(integer, given))
            ).items
            self.need(self.lowering.word(is_member), otherwise)
            self.code.put(self.position, self.lowering.word(following))
        self.code.jump(done)

    # Nodes

    def sequence(self, nodes: tree.Sequence, rest: Rest, may_be_undone: bool = True) -> None:
        for place, node in enumerate(nodes):
            match node:
                case Characters():
                    self.character(node)
                case Group(number, body):
                    self.mark(16 * number, may_be_undone)
                    self.sequence(body, _before(nodes[place + 1 :], rest), may_be_undone)
                    self.mark(16 * number + 8, may_be_undone)
                case Choice(options):
                    self.choice(options, _before(nodes[place + 1 :], rest))
                case Repeat((Characters() as characters,)):
                    (self.few_characters if node.is_lazy else self.many_characters)(
                        node, characters, _before(nodes[place + 1 :], rest)
                    )
                case Repeat(body, 0, 1, is_lazy):
                    self.choice(((), body) if is_lazy else (body, ()), _before(nodes[place + 1 :], rest))
                case Repeat():
                    self.repeat(node, _before(nodes[place + 1 :], rest))
                case Look():
                    self.look(node)
                case Anchor():
                    self.anchor(node)
                case Reference(number):
                    self.reference(number)

    def mark(self, offset: int, may_be_undone: bool) -> None:
        code = self.code
        if may_be_undone:
            self.change(
                lambda: code.load(self.add(self.spans, offset)),
                lambda word: code.store(self.add(self.spans, offset), word),
                self.at(),
            )
        else:
            code.store(self.add(self.spans, offset), self.at())

    def resume_at_saved_position(self, block: BasicBlock) -> None:
        self.code.block = block
        self.code.put(self.position, self.code.get(self.a))

    def choice(self, options: tuple[tree.Sequence, ...], rest: Rest) -> None:
        done = self.code.new_block()
        for option in options[:-1]:
            self.push(other := self.code.new_block(), self.at())
            self.sequence(option, rest)
            self.code.jump(done)
            self.resume_at_saved_position(other)
        self.sequence(options[-1], rest)
        self.code.jump(done)
        self.code.block = done

    def counted(self, characters: Characters, count: int, otherwise: BasicBlock | None) -> None:
        """This many characters, or else as many as there are and then `otherwise`."""
        if count <= 2:
            for _ in range(count):
                self.character(characters, otherwise)
            return
        code, left = self.code, self.code.variable()
        code.put(left, count)
        again = self.here()
        self.character(characters, otherwise)
        code.put(left, now := self.add(code.get(left), -1))
        self.need(code.compare("eq", now, 0), again)

    def many_characters(self, node: Repeat, characters: Characters, rest: Rest) -> None:
        code, taken = self.code, self.code.new_block()
        begun = self.at()
        is_scanned_whole = (
            node.least == 1 and node.most is None and (rest.is_sure or not rest.first & _possible(characters))
        )
        self.counted(characters, 0 if is_scanned_whole else node.least, None)
        if node.most == node.least:
            return
        shortest = self.at()
        if node.most is not None:
            self.counted(characters, node.most - node.least, taken)
            code.jump(taken)
        else:
            again = self.here()
            self.scan(characters.bytes)
            if characters.wide is None:
                self.need(code.compare("ult", 127, code.load(self.at(), 8)), taken)
                self.character(characters, taken)
            code.jump(again if characters.wide is None else taken)
        code.block = taken
        if is_scanned_whole:
            self.need(code.compare("ne", self.at(), begun))
        elif not rest.is_sure and rest.first & _possible(characters):
            self._give_back(shortest, rest)

    def _give_back(self, shortest: Word, rest: Rest) -> None:
        """Goes on from here, and on failure from each earlier character at which the rest can start."""
        code, least, resume = self.code, self.code.variable(), self.code.new_block()
        code.put(least, shortest)
        again = self.here()
        self.push(resume, self.at(), code.get(least))
        following = code.block
        self.resume_at_saved_position(resume)
        code.put(least, code.get(self.b))
        back = self.here()
        self.need(code.compare("ne", self.at(), code.get(least)))
        self.step(-1)
        self.need(self.is_among(code.load(self.at(), 8), rest.first), back)
        code.jump(again)
        code.block = following

    def few_characters(self, node: Repeat, characters: Characters, rest: Rest) -> None:
        code, left, resume = self.code, self.code.variable(), self.code.new_block()
        self.counted(characters, node.least, None)
        code.put(left, 2**62 if node.most is None else node.most - node.least)
        again = self.here()
        if node.most is None and not rest.is_sure and characters.wide is not None and not rest.first & _WIDE:
            self.scan(characters.bytes - rest.first)
        self.push(resume, self.at(), code.get(left))
        following = code.block
        self.resume_at_saved_position(resume)
        self.need(code.compare("ne", code.get(self.b), 0))
        code.put(left, self.add(code.get(self.b), -1))
        self.character(characters)
        code.jump(again)
        code.block = following

    def repeat(self, node: Repeat, rest: Rest) -> None:
        """As in Python, a round beyond the least that has matched nothing is the last."""
        code, count, last = self.code, self.code.variable(), self.code.variable()
        self.change_variable(count, 0)
        self.change_variable(last, 0)
        again, body, done, resume = self.here(), code.new_block(), code.new_block(), code.new_block()
        self.need(code.compare("sge", code.get(count), node.least), body)
        if node.is_lazy:
            self.push(resume, self.at())
            code.jump(done)
            self.resume_at_saved_position(resume)
        no_more = self.fail if node.is_lazy else done
        self.need(code.compare("slt", code.get(count), 2**62 if node.most is None else node.most), no_more)
        self.need(code.compare("ne", code.get(last), self.at()), no_more)
        if not node.is_lazy:
            self.push(resume, self.at())
            pushed = code.block
            self.resume_at_saved_position(resume)
            code.jump(done)
            code.block = pushed
        self.change_variable(last, self.at())
        code.jump(body)
        code.block = body
        self.change_variable(count, self.add(code.get(count), 1))
        self.sequence(node.body, Rest(_before(node.body, Rest()).first | rest.first))
        code.jump(again)
        code.block = done

    def look(self, node: Look) -> None:
        code, stack, position, otherwise = (
            self.code,
            self.code.variable(),
            self.code.variable(),
            self.code.new_block(),
        )
        code.put(stack, code.get(self.stack))
        code.put(position, self.at())
        if node.is_negative:
            self.push(otherwise, self.at())
        for _ in range(node.behind):
            self.need(code.compare("ne", self.at(), self.start))
            self.step(-1)
        self.sequence(node.body, Rest(is_sure=True))
        code.put(self.stack, code.get(stack))
        if node.is_negative:
            code.jump(self.fail)
            self.resume_at_saved_position(otherwise)
        elif not node.consumes:
            code.put(self.position, code.get(position))

    def anchor(self, node: Anchor) -> None:
        code, at = self.code, self.at()
        if node.kind in ("b", "B"):
            is_edge = code.compare("ne", self._is_word(node.word, -1), self._is_word(node.word, 0))
            self.need(is_edge if node.kind == "b" else code.negate(is_edge))
            if sys.version_info < (3, 14):
                self.need(code.compare("ne", self.start, self.end))
            return
        done = code.new_block()
        self.need(code.compare("ne", at, self.start if node.kind in ("A", "^") else self.end), done)
        self.need(int(node.kind not in ("A", "Z")))
        self.need(code.compare("eq", code.load(self.add(at, -1 if node.kind == "^" else 0), 8), _NEWLINE))
        self.need(code.compare("eq", self.add(at, 1), self.end) if node.kind == "end" else 1)
        code.jump(done)
        code.block = done

    def _is_word(self, word: Characters, direction: int) -> Word:
        code, at, answer, done = self.code, self.at(), self.code.variable(), self.code.new_block()
        code.put(answer, 0)
        if direction:
            self.need(code.compare("ne", at, self.start), done)
            self.step(direction)
        self.character(word, done)
        code.put(answer, 1)
        code.jump(done)
        code.block = done
        code.put(self.position, at)
        return code.get(answer)

    def reference(self, number: int) -> None:
        code, at = self.code, self.at()
        start, end = (code.load(self.add(self.spans, 16 * number + side)) for side in (0, 8))
        length = code.binary("sub", end, start)
        self.need(code.compare("ne", start, 0))
        self.need(code.compare("ult", length, self.add(code.binary("sub", self.end, at), 1)))
        texts = [Value(STR, [place, code.binary("shl", length, 1)]) for place in (start, at)]
        self.need(self.lowering.word(self.lowering.call_native(text.same, texts)))
        code.put(self.position, self.add(at, length))
