"""Each operation against CPython, on hostile values."""

import random
import sys

import pytest

from tests.compiler.harness import check_mapper, define
from tests.compiler.operations import NOTEBOOK, OPERATIONS, PARAMETERS, hostile_arguments

CAUGHT = (
    "ValueError",
    "IndexError",
    "KeyError",
    "ZeroDivisionError",
    "TypeError",
    "AttributeError",
    "StopIteration",
)
EVERY_CHARACTER = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]


def check_operation(entry, seed=0, count=300):
    """The exceptions are caught, so that compiled code must raise the right ones too."""
    statements, result = OPERATIONS[entry]
    lines = [
        f"{PARAMETERS} = given",
        "try:",
        *(f"    {line}" for line in statements),
        f"    yield key, ({result})",
    ]
    lines += (f"except {name}:\n    yield key, {name!r}" for name in CAUGHT)
    rng = random.Random(seed)
    text = define("\n".join(lines), "mapper(key, given)", NOTEBOOK)
    return check_mapper(text, [hostile_arguments(rng) for _ in range(count)])


@pytest.mark.parametrize("entry", OPERATIONS)
def test_an_operation_compiles_and_is_exact(entry):
    outcome = check_operation(entry)
    assert outcome.interpreted < 120, outcome.blames
    assert sum(not pair.endswith(tuple(f"'{name}')" for name in CAUGHT)) for pair in outcome.pairs) > 5


@pytest.mark.parametrize(
    "expression",
    [
        "line.split(), line.lower(), line.upper(), line.strip()",
        r"[len(re.findall(p, line)) for p in (r'\w+', r'[\s\d]', '(?i)[a-z]')]",
        "[c.isalpha() + 2 * c.isdigit() + 4 * c.isupper() + 8 * c.islower() for c in line]",
    ],
)
def test_every_character_is_treated_as_python_treats_it(expression):
    characters = EVERY_CHARACTER[:0x20000] + EVERY_CHARACTER[0x20000::97]
    lines = ["x".join(characters[i : i + 100]) for i in range(0, len(characters), 100)]
    assert not check_mapper(define(f"yield key, ({expression})"), lines).interpreted
