"""Shares a cluster's threads among the jobs that run side by side."""

from __future__ import annotations

import threading
from collections.abc import Callable

Wake = Callable[[], None]


class Slots:
    """Jobs take turns. As no task waits on a worker, a worker's death costs only the task that it ran."""

    def __init__(self, capacity: Callable[[], int]) -> None:
        self._capacity = capacity
        self._taken = 0
        self._waiting: dict[Wake, None] = {}
        self._lock = threading.Lock()

    def take(self, wake: Wake) -> bool:
        """Take a slot, or join the queue for one."""
        with self._lock:
            self._waiting[wake] = None
            if self._taken >= self._capacity() or next(iter(self._waiting)) != wake:
                return False
            self._taken += 1
        self.leave_queue(wake)
        return True

    def leave_queue(self, wake: Wake) -> None:
        with self._lock:
            self._waiting.pop(wake, None)
        self.wake_next()

    def give_back(self) -> None:
        with self._lock:
            self._taken -= 1
        self.wake_next()

    def wake_next(self) -> None:
        with self._lock:
            if self._waiting and self._taken < self._capacity():
                next(iter(self._waiting))()
