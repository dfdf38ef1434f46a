import pytest

from mr_magics.compiler import compile_mapper
from mr_magics.programs.python import PythonMapper
from tests.compiler.corpus import MAPPERS
from tests.compiler.harness import TEXT, cell, check_mapper

OBSTACLES = {
    "in-mapper counting": "line 3: `Counter(line.split())`",
    "sales by weekday": "`datetime.strptime(fields[0], '%Y-%m-%d')`",
    "events in JSON": "`json.loads(line)`",
}


@pytest.mark.parametrize("name", [name for name in MAPPERS if name not in OBSTACLES])
def test_a_typical_mapper_compiles_and_is_exact(name):
    text, records = MAPPERS[name]
    assert check_mapper(text, records) <= 1


@pytest.mark.parametrize("name", OBSTACLES)
def test_the_others_name_their_obstacle(name):
    mapper = PythonMapper(cell(MAPPERS[name][0])["mapper"])
    assert compile_mapper(mapper, TEXT) is mapper
    assert OBSTACLES[name] in mapper.explain()
