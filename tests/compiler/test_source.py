import functools
import importlib.util
import linecache

import pytest

from tests.compiler.harness import batch_of, cell, check_mapper, compiled_mapper, run, unverified_task


def explain(function):
    outcome = run(compiled_mapper({"mapper": function}), [batch_of(["a"])], unverified_task())
    return next(iter(outcome.blames), "compiled")


def load(path, text):
    path.write_text(text, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    "text",
    [
        "other, mapper = lambda k, v: [(v, 1)], lambda k, v: [(v, 2)]",
        "mapper, other = lambda k, v: [('é' + v, 1)], lambda k, v: [(v, 2)]",
        "mapper = (lambda n: lambda k, v: [(v, n)])(3)",
        "def f(n):\n    def g(k, v, *, m=2):\n        yield v, n * m\n    return g\nmapper = f(4)",
        "def same(f):\n    return f\n@same\ndef mapper(k, v):\n    yield v, 1",
        "class Jobs:\n    @staticmethod\n    def first(k, v):\n        yield v, 1\nmapper = Jobs.first",
        "def mapper(k, v):\n    yield v, 1\nold = mapper\ndef mapper(k, v):\n    yield v, 2\nmapper = old",
    ],
)
def test_the_definition_that_runs_is_the_one_compiled(text):
    assert check_mapper(text, ["a", "b"]).blames == {}


def test_a_wrapper_is_compiled_and_not_what_it_wraps():
    text = """
        import functools
        def shouting(f):
            @functools.wraps(f)
            def wrapper(k, v):
                return f(k, v.upper())
            return wrapper
        @shouting
        def mapper(k, v):
            return [(v, 1)]
    """
    assert check_mapper(text, ["a", "b"]).blames == {}


def test_a_file_compiles_until_it_is_edited(tmp_path):
    imports = "from __future__ import annotations\nimport re\n"
    text = imports + "def mapper(k, v: Any):\n    yield re.sub('a', 'b', v), 1\n"
    mapper = load(tmp_path / "job.py", text).mapper
    assert explain(mapper) == "compiled"
    mapper = load(tmp_path / "job.py", text := text.replace("'a'", "'aa'")).mapper
    (tmp_path / "job.py").write_text(text.replace(", 1", ", 1.0"))
    assert explain(mapper) == "the source of mapper differs from the code that runs"


def test_a_real_ipython_cell_compiles():
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell()
    shell.run_cell("import re\nx = %pwd\ndef mapper(k, v):\n    yield re.sub('a', 'b', v), 1").raise_error()
    assert explain(shell.user_ns["mapper"]) == "compiled"


def test_rewritten_assertions_mean_interpreted():
    def mapper(key, line):
        assert line
        yield line, 1

    assert "differs from the code that runs" in explain(mapper)


def test_missing_source_means_interpreted():
    assert explain(eval("lambda k, v: [(v, 1)]")) == "the source of <lambda> is not available"


def test_other_callables_compile():
    assert explain(functools.partial(lambda n, k, v: [(v, n)], 1)) == "compiled"
    names = cell("""
        class Tagger:
            tag = "x"
            def __call__(self, key, line):
                yield line, self.tag
    """)
    assert explain(names["Tagger"]()) == explain(names["Tagger"]().__call__) == "compiled"


def test_compiled_code_needs_no_source_once_it_is_planned():
    names = cell("def twice(v):\n    return v + v\ndef mapper(k, v):\n    yield twice(v), 1")
    program = compiled_mapper(names)
    del linecache.cache[names["mapper"].__code__.co_filename]
    outcome = run(program, [batch_of(["a"])], unverified_task())
    assert (outcome.pairs, outcome.blames) == (["('aa', 1)"], {})


def test_compiled_code_is_reused_only_while_the_notebook_has_the_same_values():
    names = cell("""
        STOP, SCALE = {"a"}, 2
        def scaled(n):
            return n * SCALE
        def mapper(k, v):
            yield v in STOP, scaled(1)
    """)
    for change, pair in [("", (True, 2)), ("STOP.clear()", (False, 2)), ("SCALE = 2.0", (False, 2.0))]:
        exec(change, names)
        outcome = run(compiled_mapper(names), [batch_of(["a"])], unverified_task())
        assert (outcome.pairs, outcome.blames) == ([repr(pair)], {})


def test_compiled_code_is_not_reused_once_two_names_part():
    names = cell("""
        class Options:
            n = 1
        a = b = Options()
        def mapper(k, v):
            yield a.n, b.n
    """)
    for change, pair in [("", "(1, 1)"), ("b = Options(); b.n = 2", "(1, 2)")]:
        exec(change, names)
        assert run(compiled_mapper(names), [batch_of(["a"])], unverified_task()).pairs == [pair]
