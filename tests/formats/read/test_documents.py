import gzip
import json
import pickle
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mr_magics.core.errors import TaskFailed
from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.formats.read.documents import DEEPEST_XML
from mr_magics.formats.read.options import ReadOptions
from mr_magics.formats.read.splits import FileSplit
from tests.formats.reading import failure, read, saved, small_batches, values

ITEMS = [
    {"a": 'é\n"]', "b": [1, {"c": None}]},
    2**70,
    -1.5e-7,
    "😀",
    [],
    {},
    None,
    True,
    float("-inf"),
    12345,
]


def batches(file, task=None, **options):
    return FileSplit(file, ReadOptions(**options), 0, file.size).read(task or TaskContext())


def elements(content, tag="page", task=None, **options):
    """(key, the element's text form, line)."""
    return [
        (key, ElementTree.tostring(element, "unicode"), batch.line(row))
        for batch in batches(saved(content), task, tag=tag, **options)
        for row, (key, element) in enumerate(zip(batch.keys(), batch.values(), strict=True))
    ]


def refusal(content, task=None):
    with pytest.raises(TaskFailed) as caught:
        elements(content, task=task)
    return caught.value.failure


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_gives_its_items_however_it_is_cut(size, indent):
    file = saved(json.dumps(ITEMS, indent=indent, ensure_ascii=bool(indent)))
    found = read(file, format="json", task=small_batches(size), split_size=10)
    assert repr([(key, value) for key, value, _ in found]) == repr(list(enumerate(ITEMS)))
    assert [line for *_, line in found[:2]] == ([2, 11] if indent else [1, 1])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        (" [ ]\n", []),
        ('{"a": [1]}', [{"a": [1]}]),
        ("12345678901234567890123", [12345678901234567890123]),
    ],
)
def test_anything_else_is_one_document(text, expected):
    assert values(saved(text), format="json", task=small_batches(1)) == expected


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "cp1252"])
def test_json_as_windows_saves_it(codec):
    file = saved(gzip.compress('[\r\n"é",\r\n2\r\n]'.encode(codec)))
    assert read(file, format="json", encoding="cp1252") == [(0, "é", 2), (1, 2, 3)]


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ('[1,\n{"a": oops},\n' + "3," * 50 + "4]", 2, "at 'oops"),
        ("[1,\n2\n3]", 3, "Expecting ','"),
        ("[1,\n]", 2, "Expecting value"),
        ('[1,\n{"a": "b', 2, "Unterminated"),
        ("[1,\n2", 2, "cut short"),
        ('{"a": 1}\n{"a": 2}\n', 2, "--format jsonl"),
        (b'[1,\n"\xe9"]', 2, "--encoding"),
        ("[1,\n" + "[" * 100_000, 2, "nested more than"),
        ("[1,\n" + "[" * 500 + "]" * 501, 2, "nested more than"),
        ('[1,\n"' + "x" * 5000 + '"]', 2, "max_record_size"),
    ],
    ids=range(10),
)
def test_bad_json_has_its_line(content, line, message):
    limit = 2000 if "max_" in message else 10**6
    found = failure(saved(content), format="json", task=TaskContext(limits=Limits(8 * 16, limit)))
    assert (found.file, found.line) == ("input", line)
    assert message in found.reason


DUMP = """<?xml version="1.0"?>
<wiki xmlns="urn:w" xmlns:x="urn:x"><site>skipped</site>
  <page x:id="1" xml:lang="da">a &amp; <![CDATA[<ø>]]><!-- no --><b>c</b>d</page> tail
  <group><page><page>inner</page>after</page></group>
</wiki>"""


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("tag", ["page", "{urn:w}page", "<page>"])
def test_each_element_is_as_elementtree_has_it(size, tag):
    expected = list(ElementTree.fromstring(DUMP).iter("{urn:w}page"))
    texts = []
    for element in expected:
        tail, element.tail = element.tail, None
        texts.append(ElementTree.tostring(element, "unicode"))
        element.tail = tail
    assert elements(DUMP, tag, small_batches(size)) == list(zip(range(3), texts, [3, 4, 4], strict=True))


@pytest.mark.parametrize(
    ("declared", "codec"),
    [("ISO-8859-1", "latin-1"), ("Shift_JIS", "shift_jis"), ("UTF-8", "utf-16"), ("UTF-8", "utf-8-sig")],
)
def test_xml_is_read_in_the_codec_that_it_names(declared, codec):
    content = f'<?xml version="1.0" encoding="{declared}"?>\r\n<a><page>§\r\n</page></a>'.encode(codec)
    assert elements(content) == [(0, "<page>§\n</page>", 2)]


def test_entities_inside_the_file_are_expanded_and_others_refused():
    Path("secret").write_text("secret")
    assert elements('<!DOCTYPE a [<!ENTITY e "é">]><page k="&e;">&e;</page>') == [
        (0, '<page k="é">é</page>', 1)
    ]
    assert elements('<!DOCTYPE a SYSTEM "a.dtd"><page k="&lt;"/>') == [(0, '<page k="&lt;" />', 1)]
    for content in (
        '<!DOCTYPE a [<!ENTITY e SYSTEM "secret">]>\n<page>&e;</page>',
        '<!DOCTYPE a SYSTEM "a.dtd">\n<page>&uuml;</page>',
        '<!DOCTYPE a SYSTEM "a.dtd">\n<page k="&uuml;"/>',
    ):
        assert (refusal(content).line, "outside the file" in refusal(content).reason) == (2, True)


def test_xml_past_a_limit_is_refused():
    doubling = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    assert (
        "100 times" in refusal(f'<!DOCTYPE a [<!ENTITY e0 "{"x" * 99}">{doubling}]><page>&e9;</page>').reason
    )
    assert "nested more than" in refusal("<a>" * 100_000).reason
    small = TaskContext(limits=Limits(800, record=1000))
    assert "max_record_size" in refusal(f"<a><page>{'x' * 5000}</page></a>", small).reason
    assert len(elements(f"<a><b>{'x' * 5000}</b>{'<page/>' * 999}</a>", task=small)) == 999
    deepest, *_ = batches(
        saved("<page>" + "<b>" * (DEEPEST_XML - 1) + "</b>" * (DEEPEST_XML - 1) + "</page>"), tag="page"
    )
    assert pickle.loads(pickle.dumps(deepest.values()[0])).tag == "page"


def test_bad_xml_has_its_line():
    found = refusal("<a>\n<page></page>\n<page></a>")
    assert (found.line, "mismatched tag" in found.reason) == (3, True)
    assert "no element found" in refusal("<a>\n<page></page>").reason


@pytest.mark.parametrize("options", [{"format": "json"}, {"tag": "page"}])
def test_a_document_on_one_line_is_streamed(options):
    item, count = "x" * 1000, 8000
    file = saved(
        json.dumps([item] * count) if "format" in options else f"<a>{f'<page>{item}</page>' * count}</a>"
    )
    tracemalloc.start()
    try:
        assert sum(map(len, batches(file, small_batches(1 << 15), **options))) == count
        assert tracemalloc.get_traced_memory()[1] < file.size / 8
    finally:
        tracemalloc.stop()
