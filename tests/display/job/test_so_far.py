from types import SimpleNamespace

import pandas as pd

from mr_magics.display.job import so_far
from mr_magics.handle import while_waiting


def test_only_a_slow_look_after_the_first_delays_the_next(monkeypatch):
    now, looks, costs = [0.0], [], iter([5, 0, 2, 0])

    def rows():
        looks.append(now[0])
        now[0] += next(costs)
        frame = pd.DataFrame({"key": ["fig"]})
        frame.attrs = {"share": len(looks) / 10, "note": "so far"}
        return frame

    monkeypatch.setattr(so_far, "time", SimpleNamespace(monotonic=lambda: now[0], thread_time=lambda: now[0]))
    monkeypatch.setattr(so_far.view, "is_notebook", lambda: True)
    monkeypatch.setattr(so_far, "_table", lambda rows: {"text/plain": ""})
    with so_far.SoFar(None).shown():
        while len(looks) < 4:
            while_waiting.get()(SimpleNamespace(so_far=rows))
            now[0] += 0.5
    assert looks == [1, 6.5, 7.5, 27.5]
