"""What `pickler.py` assumes of cloudpickle beyond its documentation. A release that moves it fails here."""

import io
import pickle
import types

import cloudpickle

from mr_magics.engine.shipping.pickler import CodePickler


def counter():
    count = 0

    def add():
        nonlocal count
        count += 1

    return add, lambda: count


def test_a_function_takes_its_globals_from_globals_ref():
    pickler, marker = cloudpickle.Pickler(io.BytesIO()), {}
    pickler.globals_ref[id(globals())] = marker
    assert pickler.reducer_override(lambda: None)[1][1] is marker


def test_the_last_argument_that_makes_a_function_is_its_cells():
    make, (*arguments, cells), *_ = cloudpickle.Pickler(io.BytesIO()).reducer_override(counter()[1])
    assert [type(cell) for cell in cells] == [types.CellType]
    assert make(*arguments, (types.CellType(7),))() == 7


def test_the_dispatch_table_has_reducers_for_what_pickle_refuses():
    proxy = types.MappingProxyType({"a": 1})
    make, arguments = cloudpickle.Pickler.dispatch_table[type(proxy)](proxy)
    assert make(*arguments) == proxy


def test_the_registry_lists_modules_by_name():
    cloudpickle.register_pickle_by_value(types)
    try:
        assert "types" in cloudpickle.list_registry_pickle_by_value()
    finally:
        cloudpickle.unregister_pickle_by_value(types)


def test_two_closures_still_share_their_variable():
    stream = io.BytesIO()
    CodePickler(stream.write, []).dump(counter())
    add, read = pickle.loads(stream.getvalue())
    add()
    assert read() == 1
