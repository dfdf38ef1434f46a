"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from tests.magics.hadoop_line import hadoop_jars_or_skip
from tests.magics.shell import shell  # noqa: F401

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_examples_run_in_order(page, shell, monkeypatch, tmp_path_factory):  # noqa: F811
    monkeypatch.chdir(tmp_path_factory.mktemp("empty"))
    for example in examples(page):
        if "--lang java" in example:
            hadoop_jars_or_skip()
        shell.value(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
