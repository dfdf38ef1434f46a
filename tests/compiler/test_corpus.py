import pytest

from tests.compiler.corpus import MAPPERS
from tests.compiler.harness import check_mapper


@pytest.mark.parametrize("name", MAPPERS)
def test_a_typical_mapper_compiles_and_is_exact(name):
    outcome = check_mapper(*MAPPERS[name])
    assert outcome.pairs
    assert outcome.interpreted == len(outcome.errors), outcome.blames
