"""A lock that a forked child finds open, though a thread of its parent held it."""

import os
import threading
import weakref

_all: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """Re-entrant. It suits work that is published in one step at its end, since the child does that work again."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _all.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _open_in_child(self) -> None:
        if self._lock.acquire(blocking=False):  # it is free, or the forking thread holds it and will release it
            self._lock.release()
        else:
            self._lock = threading.RLock()


def _open_all() -> None:
    for lock in _all:
        lock._open_in_child()


os.register_at_fork(after_in_child=_open_all)
