"""Variables that outlive a call: compiled code, the interpreter and the hooks must all see the same ones."""

# ruff: noqa: E501

import pytest

from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from tests.compiler.harness import batch_of, cell, compiled_mapper, on_a_worker, plain_loop, run

LINES = [f"w{n % 37} {n}" for n in range(3000)]
ODD_LINES = [*LINES[:500], "w1 1_0", "w2 x", *LINES[500:], "w3 2_0"]


def check(text, lines, verify="false", **options):
    """The hooks return lists."""
    names, task = cell(text), TaskContext(conf={"mr.compile.verify": verify}, skip_bad_records=9, **options)
    batches = [batch_of(lines[start : start + 1000]) for start in range(0, len(lines), 1000)]
    outcome = run(on_a_worker(compiled_mapper(names)), batches, task)
    names.get("mapper_init", list)()
    expected = plain_loop(names["mapper"], enumerate(lines))
    expected.pairs += map(repr, names.get("mapper_final", list)())
    assert outcome == expected
    assert not str(task.log)
    return outcome


PROGRAMS = {
    "a tally with hooks": """
        def mapper_init():
            global counts, lines
            counts, lines = defaultdict(int), 0
        def mapper(_, line):
            global lines
            lines += 1
            word, n = line.split()
            counts[word] += int(n)
        def mapper_final():
            return [*counts.items(), ("lines", lines)]
    """,
    "a heap": """
        top = []
        def mapper(_, line):
            heapq.heappush(top, (len(top), line))
            if int(line.split()[1]) % 2:
                heapq.heappop(top)
        def mapper_final():
            return top
    """,
    "a set, whose order shows": """
        seen = set()
        def mapper(_, line):
            if line[:3] not in seen:
                seen.add(line[:3])
                yield line, int(line.split()[1])
        def mapper_final():
            return [("seen", list(seen))]
    """,
    "attributes": """
        class Tracker:
            def __init__(self):
                self.last, self.total, self.groups = None, 0, {}
            def mapper(self, _, line):
                word, n = line.split()
                self.groups.setdefault(word, []).append(n)
                self.last, self.total = word, self.total + int(n) / 2
            def final(self):
                return list(vars(self).items())
        tracker = Tracker()
        mapper, mapper_final = tracker.mapper, tracker.final
    """,
    "a closure": """
        def make():
            last = None
            def mapper(_, line):
                nonlocal last
                yield last, line
                last = line
                int(line.split()[1])
            return mapper
        mapper = make()
    """,
}


@pytest.mark.parametrize("verify", ["true", "false"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_state_passes_between_compiled_code_and_python(name, verify):
    assert check(PROGRAMS[name], LINES, verify).blames == {}
    check(PROGRAMS[name], ODD_LINES, verify)


def test_a_record_that_bails_changes_the_state_once():
    assert check(PROGRAMS["a tally with hooks"], ODD_LINES).interpreted == 3


def test_garbage_is_dropped_and_state_that_outgrows_the_arena_goes_to_python():
    text = "kept = []\ndef mapper(_, line):\n    kept.append(line * 40)\n    del kept[:-{}]\n    yield 1, len(kept)"
    assert check(text.format(5), LINES, limits=Limits(buffer=1 << 18)).blames == {}
    assert "its state" in str(check(text.format(9999), LINES, limits=Limits(buffer=1 << 18)).blames)


@pytest.mark.parametrize(
    "text",
    [
        "a = b = []\ndef mapper(_, line):\n    a.append(1)\n    yield len(b), 1",
        "b = []\na = {'k': b}\ndef mapper(_, line):\n    a['k'].append(1)\n    yield len(b), 1",
        "b = []\na = {'k': b}\ndef mapper(_, line):\n    b.append(1)\n    yield len(a['k']), 1",
        "a, b = [], []\ndef mapper(_, line):\n    global b\n    b = a\n    a.append(1)\n    yield len(b), int(line[-3:])",
        "d = {}\ndef mapper(_, line):\n    d['x'] = d['y'] = d.get('x', [])\n    d['y'].append(int(line[-3:]))\n    yield len(d['x']), 1",
        "def mapper(_, line, seen=[]):\n    seen.append(line)\n    yield len(seen), int(line[-3:])",
        "n = 2**62\ndef mapper(_, line):\n    global n\n    n += 2**60\n    yield n, 1",
        "T = {'k': 1}\ndef mapper(_, line):\n    if '_' in line:\n        exec('T[\"k\"] += 1')\n    yield T['k'], 1",
    ],
)
def test_shared_and_hidden_state_is_exact(text):
    check(text, ODD_LINES[480:520])
