import sys
from pathlib import Path

import pytest

import mr_magics as mr
from mr_magics import languages
from mr_magics.languages import registry

SUBSTITUTE = """
from dataclasses import dataclass, replace
from mr_magics.languages.python.build import python_step

@dataclass
class Substitute:
    source: str
    name: str

    def build(self, step, settings):
        old, new = self.source.split()
        step = replace(step, script=None, mapper=lambda key, line: [(key, line.replace(old, new))])
        return [python_step(step, settings)]

from_source = Substitute
"""


@pytest.fixture
def new_language(tmp_path, monkeypatch):
    (folder := tmp_path / "more" / "substitute").mkdir(parents=True)
    (folder / "__init__.py").write_text('SUFFIX = ".sub"')
    (folder / "build.py").write_text(SUBSTITUTE)
    monkeypatch.setattr(languages, "__path__", [*languages.__path__, str(folder.parent)])
    registry._languages.cache_clear()
    yield
    registry._languages.cache_clear()
    for name in [name for name in sys.modules if name.startswith("mr_magics.languages.substitute")]:
        del sys.modules[name]


def test_a_new_folder_is_a_new_language(new_language):
    Path("job.sub").write_text("fig plum")
    assert mr.from_records(["a fig"]).map_reduce("job.sub").trace().steps[0].map_output == [(0, "a plum")]
    with pytest.raises(ValueError, match=r"a script is a \.py or .*\.sub.* file, not 'job\.rb'"):
        mr.from_records([]).map_reduce("job.rb").explain()
