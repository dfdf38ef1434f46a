"""The private parser of `re`. If a release of Python changes it, this says so."""

import re

from mr_magics.compiler.native.stdlib import pattern_tree as tree


def test_every_kind_of_node_is_still_read():
    pattern = re.compile(r"^(a|[^\db-c]\b)*?(?<!x)(?>.)y++\1$")
    start, repeat, behind, atomic, possessive, reference, end = tree.tree_of(pattern)
    [group] = repeat.body
    (letter,), (others, edge) = group.body[0].options
    assert (start.kind, edge.kind, end.kind, reference.number) == ("A", "b", "end", 1)
    assert (repeat.least, repeat.most, repeat.is_lazy, group.number) == (0, None, True, 1)
    assert letter.bytes == {ord("a")}
    assert [others(ord(character)) for character in "a1cé"] == [1, 0, 0, 1]
    assert (behind.behind, behind.is_negative, atomic.consumes, possessive.consumes) == (1, True, True, True)


def test_a_replacement_is_still_read():
    assert tree.template_parts(re.compile("(a)(?P<b>b)"), r"x\1\n\g<b>") == ("x", 1, "\n", 2)
