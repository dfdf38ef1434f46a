import csv
import gzip
import io
import json
import random

import pytest

from mr_magics.core.limits import Limits
from mr_magics.core.task import TaskContext
from mr_magics.formats.read import lines
from mr_magics.formats.read.csv import reader
from mr_magics.formats.read.files import plan_files
from mr_magics.formats.read.options import ReadOptions
from tests.formats.reading import WHOLE, failure, listed, read, run_all, saved, small_batches, values

CLEAN = [{"name": "Zoë", "price": "1,5", "note": ""}, {"name": "Li", "price": "2", "note": "x"}]


@pytest.fixture(params=["python", "polars"])
def either_parser(request, monkeypatch):
    if request.param == "polars":
        monkeypatch.setattr(reader, "SMALL", 0)
        monkeypatch.setattr(lines, "SMALL", 0)


def test_quoted_line_breaks_at_every_split_size():
    files = [saved('id,note\n1,"x\n2,y"\n3,z\n', name) for name in "ab"]
    rows = [(0, {"id": "1", "note": "x\n2,y"}, 2), (1, {"id": "3", "note": "z"}, 4)]
    for split_size in range(1, 24):
        assert read(*files, format="csv", split_size=split_size) == rows * 2


def test_a_file_is_cut_into_many_splits_when_asked_or_worth_a_scan():
    files = [saved("id,note\n" + '1,"x\n2,y"\n' * 10_000)]
    assert len(plan_files(files, ReadOptions("csv", split_size=10_000)).splits(10_000, run_all)) == 10
    assert len(plan_files(files, ReadOptions("csv")).splits(10_000, run_all)) == 1
    large = [saved("id,note\n" + f'1,"{"x" * 1000}\n2,y"\n' * 40_000, "large")]
    assert len(plan_files(large, ReadOptions("csv")).splits(10_000, run_all)) > 1


def test_csv_spectrum(shared_data, either_parser):
    paths = sorted((shared_data / "csv-spectrum/csvs").iterdir())
    assert len(paths) == 11
    for path in paths:
        expected = json.loads((shared_data / f"csv-spectrum/json/{path.stem}.json").read_bytes())
        for split_size in (3, WHOLE):
            assert values(listed(path), format="csv", split_size=split_size) == expected


def test_random_tables_read_as_they_were_written(either_parser):
    rng = random.Random(2)
    for _ in range(120):
        names, delimiter = list("abc"[: rng.randint(1, 3)]), rng.choice(",;\t|")
        marks = [
            "x^",
            "é",
            "\ufeff",
            "\0",
            "#",
            " 1",
            *rng.sample(['"', ",", ";", "\n", "\r", "\r\n", "\t"], 3),
        ]
        rows = [
            ["".join(rng.choices(marks, k=rng.randrange(4))) for _ in names] for _ in range(rng.randrange(9))
        ]
        rows = [row for row in rows if "".join(row).strip(" \t") or not "".join(row)]
        text, end = "", rng.choice(["\n", "\r\n", "\r"])
        for row in [names, *rows]:
            line = io.StringIO()
            csv.writer(
                line, delimiter=delimiter, quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
            ).writerow(row)
            text += line.getvalue()[:-2] + end
        file = saved(text.removesuffix(rng.choice(["", end])))
        task, split_size = small_batches(rng.choice([4, 30, 999])), rng.choice([5, 20, 999])
        found = read(file, delimiter=delimiter, split_size=split_size, task=task)
        expected = [dict(zip(names, row, strict=True)) for row in rows if any(row) or len(row) == 1]
        assert [record[:2] for record in found] == list(enumerate(expected))


@pytest.mark.parametrize(
    "content",
    [
        'name,price,note\nZoë,"1,5",\nLi,2,x',
        "\ufeffname;price;note\r\nZoë;1,5;\r\nLi;2;x\r\n",
        "name\tprice\tnote\rZoë\t1,5\t\rLi\t2\tx\r",
        '"name"|"price"|"note"\n"Zoë"|"1,5"|""\n""|""|""\n"Li"|"2"|"x"\n',
        'name, price, note\nZoë, "1,5", \n, , \nLi,  2, x\n',
        "sep=;\r\nname;price;note\r\nZoë;1,5;\r\nLi;2;x\r\n",
        "\n\n;;\nname;price;note\n\nZoë;1,5;\n;;\n  \nLi;2;x\n;;\n\n",
        "name;price;note\r\r\nZoë;1,5;\r\r\nLi;2;x\r\r\n",
        "name;price;note;;\nZoë;1,5;;;\nLi;2;x;;\n",
        "name;price;note\nZoë;1,5;;;\nLi;2;x;\n",
        "Prices, May\nname;price;note\nZoë;1,5;\nLi;2;x\n",
        'Prices;;\n"for\nMay";;\n;;\nname;price;note\nZoë;1,5;\nLi;2;x\n',
        'Prices\nExported:,today\n\nname,price,note\nZoë,"1,5",\nLi,2,x\n',
        '"Best" prices\nname,price,note\nZoë,"1,5",\nLi,2,x\n',
    ],
)
def test_files_as_spreadsheets_save_them(content, either_parser):
    for split_size in (4, WHOLE):
        found = read(saved(content), format="csv", split_size=split_size)
        assert [record[:2] for record in found] == list(enumerate(CLEAN))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("note\na;b\nplain\nc|d\n", [{"note": "a;b"}, {"note": "plain"}, {"note": "c|d"}]),
        (",a\n0,x\n", [{"": "0", "a": "x"}]),
        ('size,kind\n5" disk,a"b\n', [{"size": '5" disk', "kind": 'a"b'}]),
        ("a,b\nNA,007\nnull, x \n", [{"a": "NA", "b": "007"}, {"a": "null", "b": " x "}]),
        ('a, b\n1, "x\n, y"\n2, z\n', [{"a": "1", "b": "x\n, y"}, {"a": "2", "b": "z"}]),
        ("GDP\nland,2020\nx,1\n", [{"land": "x", "2020": "1"}]),
        ("a,,,b\n1,2,3,4\n", [{"a": "1", "Unnamed: 1": "2", "Unnamed: 2": "3", "b": "4"}]),
        ("name,\nfig,1\nplum,2\n", [{"name": "fig", "": "1"}, {"name": "plum", "": "2"}]),
        ("a,b,,\n1,2,,\n3,4,x,\n", [{"a": "1", "b": "2", "": ""}, {"a": "3", "b": "4", "": "x"}]),
        ('a\nx\n""\n\ny\n', [{"a": "x"}, {"a": ""}, {"a": "y"}]),
        ("Our staff\nname,town\nLi,Oslo\n", [{"name": "Li", "town": "Oslo"}]),
        ("Staff,\n,\nname,town\nLi,Oslo\n", [{"name": "Li", "town": "Oslo"}]),
        ("Staff,\nname,pay\nLi,$5\n", [{"name": "Li", "pay": "$5"}]),
        ("a,b\n", []),
        ("\n,,\n", []),
        ("", []),
    ],
)
def test_nothing_is_reinterpreted(content, expected, either_parser):
    assert (
        values(saved(content), format="csv") == values(saved(content), format="csv", split_size=2) == expected
    )


def test_each_file_has_its_own_header_separator_and_codec():
    first = saved(gzip.compress("a,b\n1,é\n".encode()), "1.csv.gz")
    second = saved("b\ta\r\né\t1\r\n".encode("utf-16"), "2.txt")
    assert (
        values(first, second, format="csv", encoding="*.txt=utf-16", split_size=2)
        == [{"a": "1", "b": "é"}] * 2
    )


def test_the_card_shows_header_and_separator_and_counters_what_was_left_out():
    file, task = saved("Title\n\na;b\n1;2\n;\n3;4\n", "x.csv"), TaskContext()
    plan = plan_files([file], ReadOptions("csv"))
    assert plan.notes == ("x.csv: separator ';', header on line 3, below a title: a, b",)
    read(file, format="csv", split_size=3, task=task)
    assert task.counters == {reader.TITLE_ROWS: 1, reader.EMPTY_ROWS: 1}


def test_columns_name_a_file_without_a_header():
    found = read(saved('junk "\n1;2,5\n3;4\n'), columns="a,b", skip_lines=1, split_size=3)
    assert found == [(0, {"a": "1", "b": "2,5"}, 2), (1, {"a": "3", "b": "4"}, 3)]


def test_quotes_are_ordinary_in_tsv(either_parser):
    found = values(saved('a\t"b\n"x\ty"\n""\t\n'), format="tsv", split_size=9)
    assert found == [{"a": '"x', '"b': 'y"'}, {"a": '""', '"b': ""}]


def test_a_tsv_as_r_writes_it(either_parser):
    rows = [{"a": "x\ty", "b": "1"}, {"a": 'say "z"', "b": "NA"}]
    body = ['"x\ty"\t1\n', '"say ""z"""\tNA\n']
    named = f'"a"\t"b"\n"1"\t{body[0]}"2"\t{body[1]}'
    for options in ({"format": "tsv"}, {"format": "tsv", "split_size": 5}, {"format": "csv"}):
        assert values(saved('"a"\t"b"\n' + "".join(body)), **options) == rows
        assert values(saved(named), **options) == [{"": str(n), **row} for n, row in enumerate(rows, 1)]
    assert values(saved('"x"\t1\n"y"\tNA\n'), format="tsv", columns="a,b")[0] == {"a": "x", "b": "1"}
    assert values(saved('"a"\n"x"\n'), format="tsv", delimiter="tab") == [{'"a"': '"x"'}]


def test_the_limit_on_a_field_stays_the_users():
    before = csv.field_size_limit(10)
    try:
        assert values(saved(f"a,b\n{'x' * 200_000},1\n"), format="csv") == [{"a": "x" * 200_000, "b": "1"}]
        assert csv.field_size_limit() == 10
    finally:
        csv.field_size_limit(before)


def test_a_tsv_without_tabs_is_questioned():
    file = saved("a,b\n1,2\n")
    assert "--format csv" in failure(file, format="tsv").reason
    assert values(file, format="tsv", delimiter="tab") == [{"a,b": "1,2"}]


def test_a_very_long_field():
    long = "line\n" * 100_000
    file = saved(f'a,b\n"{long}",1\n{"x" * 500_000},2\n')
    found = values(file, format="csv", split_size=300_000, task=small_batches(100_000))
    assert found == [{"a": long, "b": "1"}, {"a": "x" * 500_000, "b": "2"}]
    fault = failure(file, format="csv", task=TaskContext(limits=Limits(80_000, record=100_000)))
    assert (fault.line, "max_record_size" in fault.reason) == (2, True)


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (b"a,b\n1,2\n3\n4,5\n", 3, "1 field, not 2"),
        (b"a,b\n1,2\n3,4,,5\n", 3, "4 fields, not 2"),
        (b"a,b\nx,y,z\nu,v,w\n", 2, "3 fields, not 2"),
        (b"a\n1,2\n3,4\n", 2, "2 fields, not 1"),
        (b"\na,b,a\n1,2,3\n", 2, "duplicate name, 'a'"),
        (b'a,b\n1,2\n3,"x\n4,y\n', 3, "never closed"),
        (b'a,b\n1,"x\n2,"y"\n', 2, "after a closing quote"),
        (b'"a,b\n1,2\n', 1, "quote"),
        (b"a,b\n1,2\n3,\xe9\n", 3, "--encoding"),
        (b"a,\xe9\n1,2\n", 1, "--encoding"),
        ("a,b\n1,2\n".encode("utf-16-le"), 1, "--encoding utf-16-le"),
        (b"name,\nfig,red\nplum,blue\npear,green", 1, "either a title or a header"),
        (b"first name;;\nfig;red;x\nplum;blue;y\n", 1, "--skip-lines 1 with --columns"),
        (b"name,\nfig,\nplum,blue\npear,green\n", 1, "For a title give --skip-lines 2"),
        (b"name,\nfig,n/a\nplum,3\npear,4\n", 1, "either a title or a header"),
        (b"Who,,Pay,\nname,town,net,gross\nLi,Oslo,1,2\n", 1, "second give --skip-lines 1"),
        (b"name\nfig,red\nplum,blue\n", 1, "either a title or a header"),
        (b"tags\nred;green\nblue;pink\n", 1, "either a title or the header"),
        (b"name\nSmith, John\nDoe, Jane\n", 2, "2 fields, not 1"),
        (b"name\nx,1\ny,2\n", 2, "2 fields, not 1"),
        (b"a,b;c\n1,2;3\n", 1, "--delimiter"),
    ],
)
def test_faults_name_the_file_and_line(content, line, message, either_parser):
    for split_size in (3, WHOLE):
        fault = failure(saved(content, "x.csv"), format="csv", split_size=split_size)
        assert (fault.file, fault.line) == ("x.csv", line)
        assert message in fault.reason


@pytest.mark.parametrize("split_size", [2, WHOLE])
def test_skipped_rows_keep_their_numbers(split_size, either_parser):
    task, file = TaskContext(skip_bad_records=3), saved(b'a,b\n1,2\n3\n"4"x,5\n\xff,6\n7,8\n')
    found = read(file, format="csv", task=task, split_size=split_size)
    assert found == [(0, {"a": "1", "b": "2"}, 2), (4, {"a": "7", "b": "8"}, 6)]
    assert [bad.load_pair() for bad in task.bad_records] == [(1, "3"), (2, '"4"x,5'), (3, b"\xff,6")]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_backslash_escapes_at_every_split_size(quoting):
    rng, text = random.Random(quoting), io.StringIO()
    rows = [
        [str(n), *("".join(rng.choices('a,"\\\né', k=rng.randrange(5))) for _ in "ab")] for n in range(40)
    ]
    csv.writer(text, escapechar="\\", doublequote=False, quoting=quoting).writerows([["n", "a", "b"], *rows])
    file = saved(text.getvalue())
    for size in (7, 50, 10_000):
        found = values(file, escape="\\", split_size=size, task=small_batches(16))
        assert [list(row.values()) for row in found] == rows


def test_a_backslash_that_escapes_nothing_is_kept():
    file = saved('path,note\nC:\\new,"a \\"b\\" ""c"""\n' + "x,y\n" * 5000)
    assert values(file, escape="backslash")[0] == {"path": "C:\\new", "note": 'a "b" "c"'}
    assert "--escape backslash" in failure(file, format="csv").reason
