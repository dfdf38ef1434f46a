import functools
import importlib.util
import linecache

import pytest

from mr_magics.compiler import compile_mapper
from mr_magics.programs.python import PythonMapper
from tests.compiler.harness import TEXT, batch_of, cell, check_mapper, run, unverified_task


def explain(function):
    return compile_mapper(PythonMapper(function), TEXT).explain()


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
    assert check_mapper(text, ["a", "b"]) == 0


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
    assert check_mapper(text, ["a", "b"]) == 0


def test_a_file_compiles_until_it_is_edited(tmp_path):
    imports = "from __future__ import annotations\nimport re\n"
    text = imports + "def mapper(k, v: Any):\n    yield re.sub('a', 'b', v), 1\n"
    mapper = load(tmp_path / "job.py", text).mapper
    assert explain(mapper) == "compiled"
    (tmp_path / "job.py").write_text(text.replace(", 1", ", 1.0"))
    assert explain(mapper) == "interpreted (the source of mapper differs from the code that runs)"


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


def test_other_callables_and_missing_source_are_interpreted():
    assert explain(eval("lambda k, v: [(v, 1)]")) == "interpreted (the source of <lambda> is not available)"
    assert "a partial, not a plain function" in explain(functools.partial(lambda n, k, v: [(v, n)], 1))


def test_compiled_code_needs_no_source_once_it_is_planned():
    names = cell("def twice(v):\n    return v + v\ndef mapper(k, v):\n    yield twice(v), 1")
    program = compile_mapper(PythonMapper(names["mapper"]), None)
    del linecache.cache[names["mapper"].__code__.co_filename]
    task = unverified_task()
    assert run(program, [batch_of(["a"])], task).pairs == ["('aa', 1)"]
    assert not task.counters
