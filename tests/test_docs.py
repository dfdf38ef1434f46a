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
    monkeypatch.delenv("MR_MAGICS_REUSE")
    for example in examples(page):
        if "--lang java" in example:
            hadoop_jars_or_skip()
        shell.value(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_architecture_names_files_that_exist():
    text, package = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), ROOT / "mr_magics"
    named = re.findall(r"`([\w/]+(?:\.py|/))`", text)
    assert len(named) > 30
    assert [name for name in named if not any(ROOT.glob(name)) and not any(package.rglob(name))] == []
