"""Dispatching, retries and stopping, against a scripted cluster and a clock that waits for nothing."""

import pickle
import queue
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from mr_magics.core import settings
from mr_magics.core.errors import Failure, TaskCancelled, TaskFailed
from mr_magics.core.limits import Limits
from mr_magics.core.snapshot import Snapshot, StepSnapshot
from mr_magics.engine.cluster.base import Slots
from mr_magics.engine.driver import dispatch
from mr_magics.engine.driver.dispatch import Dispatcher, Steering, Task
from mr_magics.engine.driver.monitor import Monitor, Stopping
from mr_magics.engine.driver.progress import JobProgress
from mr_magics.engine.plan.stages import BuiltStep
from mr_magics.engine.shipping.task_code import StateChanged, StateLeft, StateRules, Use
from mr_magics.engine.shipping.variables import Reach
from mr_magics.engine.worker.messages import Heartbeat, JobSpec, Report, Skipped
from mr_magics.programs.program import Programs
from mr_magics.shuffle.blocks import DamagedFile
from mr_magics.step import Step
from mr_magics.storage.location import Location

SEEN = "test", "seen"
DONE, DIES = {}, {"error": "the worker died"}
FOREVER = {"seconds": float("inf")}


def fails(reason, seconds=1):
    return {"failure": Failure(reason), "seconds": seconds}


@dataclass
class Running:
    task: int
    ends: float
    report: Report


class ScriptedCluster:
    """Each task's attempts end as its script says, by default well and after a second.

    It is also the dispatcher's clock and its queue of events: waiting for an event moves the time on.
    """

    not_compiled = ""

    def __init__(self, scripts, threads, obeys):
        self.slots, self.now, self.busiest = Slots(lambda: threads), 0.0, 0
        self.assignments, self.launch_times, self.stops, self.running = [], [], [], {}
        self.on_wait = lambda: None
        self._scripts, self._obeys, self._events = {task: list(s) for task, s in scripts.items()}, obeys, []

    @property
    def launched(self):
        return [assignment.index for assignment in self.assignments]

    def launch(self, launch_id, payload, done):
        self.assignments.append(assignment := pickle.loads(payload))
        self.launch_times.append(self.now)
        script = self._scripts.get(assignment.index) or [DONE]
        fields = {"seconds": 1, "output": assignment.work, "counters": {1: {SEEN: 1}}} | script.pop(0)
        self.running[launch_id] = Running(
            assignment.index, self.now + fields["seconds"], Report(launch_id, **fields)
        )
        self.busiest = max(self.busiest, len(self.running))

    def ask_to_stop(self, launch_ids):
        self._stop("ask", launch_ids)

    def force_stop(self, launch_ids):
        self._stop("force", launch_ids)

    def _stop(self, how, launch_ids):
        self.stops.append((how, sorted(self.running[launch_id].task for launch_id in launch_ids)))
        for launch_id in launch_ids if how == self._obeys else ():
            self.running[launch_id].ends = self.now

    def describe(self):
        return "scripted cluster"

    def raise_if_broken(self):
        pass

    def put(self, event):
        self._events += filter(None, [event])

    def get(self, timeout):
        self.on_wait()
        if self._events:
            return self._events.pop(0)
        first = min(self.running.values(), key=lambda running: running.ends, default=None)
        if not first or first.ends > self.now + timeout:
            self.now += timeout
            raise queue.Empty
        self.now = max(self.now, first.ends)
        self.slots.give_back()
        return self.running.pop(first.report.launch_id).report


class Rig:
    def __init__(
        self, monkeypatch, scripts=None, threads=2, obeys="ask", phase="map", skip=None, attempts=None
    ):
        self.cluster = ScriptedCluster(scripts or {}, threads, obeys)
        monkeypatch.setattr(dispatch, "time", SimpleNamespace(monotonic=lambda: self.cluster.now))
        self.progress = JobProgress(
            Snapshot("job_1", "test", "running", 0, steps=(StepSnapshot(1, "map only", ""),))
        )
        self.phase = self.progress.add_phase(phase, 1)
        built = BuiltStep(Step(skip_bad_records=skip), Programs(), "", attempts=attempts or {})
        spec = JobSpec("job_1", Location("code"), ".", Limits(), b"")
        monitor = Monitor(self.progress, settings.current())
        self.dispatcher = Dispatcher(
            self.cluster, spec, {1: built}, 4, self.progress, monitor, Stopping(), self.cluster
        )

    def run(self, count, *rest):
        tasks = [Task(f"work {number}", 100, f"file {number}") for number in range(count)]
        return self.dispatcher.run(self.phase, tasks, *rest)

    def failure(self, count, *rest):
        with pytest.raises(TaskFailed) as failed:
            self.run(count, *rest)
        return failed.value.failure

    def states(self):
        return [(attempt.task, attempt.state) for attempt in self.phase.snapshot().attempts]


@pytest.fixture
def rig(monkeypatch):
    return lambda *arguments, **options: Rig(monkeypatch, *arguments, **options)


def test_tasks_start_in_order_on_the_free_slots_and_their_outputs_keep_that_order(rig):
    job = rig({0: [{"seconds": 9}]}, threads=3)
    assert job.run(6) == [f"work {number}" for number in range(6)]
    assert (job.cluster.launched, job.cluster.busiest, job.cluster.stops) == (list(range(6)), 3, [])
    assert [assignment.rules.is_last for assignment in job.cluster.assignments] == [False] * 5 + [True]
    assert job.progress.snapshot().cluster == "scripted cluster"


def test_an_error_costs_a_retry_and_only_the_accepted_attempt_counts(rig):
    job = rig({0: [DIES | {"may_be_crash": True}, DONE]}, threads=1)
    assert job.run(2) == ["work 0", "work 1"]
    assert job.states() == [(0, "failed"), (0, "succeeded"), (1, "succeeded")]
    assert [(one.failures, one.follows_crash) for one in job.cluster.assignments] == [
        (0, False),
        (1, True),
        (0, False),
    ]
    counts = job.progress.snapshot().counters
    assert (counts[SEEN], counts["Launched map tasks"], counts["Failed map tasks"]) == (2, 3, 1)


@pytest.mark.parametrize(("own_limit", "tries", "times"), [(None, 4, "4 times"), ({"map": 1}, 1, "once")])
def test_a_task_that_uses_up_its_attempts_fails_the_job(rig, own_limit, tries, times):
    job = rig({1: [DIES] * 9}, attempts=own_limit)
    failure = job.failure(2)
    assert failure.reason == f"map task 1 failed {times}; the last time, the worker died"
    assert (failure.step, failure.file, job.cluster.launched.count(1)) == (1, "file 1", tries)


def test_retries_wait_longer_each_time(rig):
    job = rig({0: [DIES | {"seconds": 0}] * 3})
    job.run(1)
    assert job.cluster.launch_times == pytest.approx([0, 0, 0.2, 1.0], abs=0.11)


def test_a_restart_on_purpose_costs_no_attempt(rig):
    job = rig({0: [DIES | {"blameless": True}] * 9})
    assert job.run(1) == ["work 0"]
    assert job.states() == [(0, "killed")] * 9 + [(0, "succeeded")]


@pytest.mark.parametrize(
    ("seconds", "may_change", "blamed"), [(2, False, "first"), (60, False, "second"), (60, True, "first")]
)
def test_a_failure_waits_for_earlier_tasks_briefly_or_if_they_may_change_state(
    rig, seconds, may_change, blamed
):
    job = rig({0: [fails("first", seconds)], 1: [fails("second")]})
    assert job.failure(5, StateRules([Use(0, "mapper", Reach(may_change=may_change))])).reason == blamed
    assert (job.cluster.launched, job.cluster.running) == ([0, 1], {})


@pytest.mark.parametrize(
    ("obeys", "stops"), [("ask", ["ask"]), ("force", ["ask", "force"]), (None, ["ask", "force"])]
)
def test_a_stop_asks_and_then_forces_and_always_returns(rig, obeys, stops):
    job = rig({1: [FOREVER], 2: [FOREVER]}, obeys=obeys)
    job.cluster.on_wait = lambda: job.cluster.now > 5 and job.dispatcher.stopping.set()
    with pytest.raises(TaskCancelled):
        job.run(9)
    assert job.cluster.stops == [(how, [1, 2]) for how in stops]
    assert job.states() == [(0, "succeeded"), (1, "killed"), (2, "killed")]


def test_a_job_that_was_stopped_launches_nothing(rig):
    job = rig()
    job.dispatcher.stopping.set()
    with pytest.raises(TaskCancelled):
        job.run(3)
    assert job.cluster.launched == []


def test_enough_ends_a_phase_and_forgives_a_failure_that_was_not_needed(rig):
    job = rig({0: [{"seconds": 2}], 1: [fails("too late")], 2: [FOREVER]}, threads=3)
    assert job.run(9, None, Steering(is_enough=lambda phase: 0 in phase.accepted)) == ["work 0"]
    assert job.states() == [(0, "succeeded"), (1, "failed"), (2, "killed")]


def test_work_is_revised_by_what_has_ended_when_it_is_launched(rig):
    steering = Steering(revised=lambda work, phase: (work, len(phase.accepted)))
    assert rig(threads=1).run(2, None, steering) == [("work 0", 0), ("work 1", 1)]


def test_only_a_retracted_task_runs_again(rig):
    job = rig()
    job.run(3)
    job.phase.retract(1, "its file was lost")
    assert job.run(3) == ["work 0", "work 1", "work 2"]
    assert (job.cluster.launched, job.progress.snapshot().counters[SEEN]) == ([0, 1, 2, 1], 3)


@pytest.mark.parametrize(
    ("ending", "raised", "named"),
    [
        ({"needs_order": True, "state": StateLeft(("seen",))}, StateChanged, "seen"),
        (DIES | {"damaged_file": "run-7"}, DamagedFile, "run-7"),
    ],
)
def test_what_spoils_other_tasks_stops_them_and_goes_to_the_stage(rig, ending, raised, named):
    job = rig({0: [FOREVER], 1: [ending]}, phase="reduce")
    with pytest.raises(raised, match=named):
        job.run(4)
    assert (job.cluster.launched, job.cluster.running) == ([0, 1], {})


def test_tasks_share_one_allowance_of_bad_records_in_their_order(rig, tmp_path):
    def skips(*reasons):
        (file := tmp_path / reasons[0]).write_bytes(b"".join(pickle.dumps(Failure(one)) for one in reasons))
        return {"skipped": (Skipped(1, len(reasons), Location(str(file))),)}

    job = rig({0: [skips("a", "b") | {"seconds": 5}], 1: [skips("c", "d")]}, skip=3)
    assert job.failure(2).reason == "d\nThere are more bad records than skip_bad_records=3."


def test_a_heartbeat_shows_until_the_report_replaces_it(rig):
    job, shown = rig({0: [DIES]}, attempts={"map": 1}), []

    def beat():
        for launch_id in job.cluster.running:
            shown.append((job.phase.snapshot().bytes_done, job.progress.snapshot().counters[SEEN]))
            if len(shown) == 1:
                job.cluster.put(Heartbeat("job_1", launch_id, "w", 40, {1: {SEEN: 7}}, "printed", "member"))

    job.cluster.on_wait = beat
    assert job.failure(1).file == "member"
    assert (shown[0], shown[-1], job.progress.snapshot().counters[SEEN]) == ((0, 0), (40, 7), 0)
    assert "printed" in job.progress.logs()


def test_work_that_cannot_be_sent_gives_its_slot_back(rig):
    job = rig(threads=1)
    with pytest.raises(TypeError, match="pickle"):
        job.dispatcher.run(job.phase, [Task(record for record in "ab")])
    assert job.cluster.slots.take(lambda: None)
