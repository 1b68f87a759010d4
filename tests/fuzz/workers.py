"""Long-lived worker processes, which outlast a crash or a hang in one of them."""

import math
import multiprocessing
import signal
import time
from multiprocessing.connection import wait

# Not forked: importing TVM beside PyTorch may start CUDA, which does not survive a fork.
_CONTEXT = multiprocessing.get_context("spawn")


def _serve(work, pipe):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        task = pipe.recv()
        pipe.send(None)  # the clock starts now, after the imports
        pipe.send(work(task))


class _Worker:
    def __init__(self, work):
        self.pipe, other_end = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=_serve, args=(work, other_end), daemon=True)
        self.process.start()
        other_end.close()

    def answer(self):
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return f"the process died with status {self.process.exitcode}"

    def stop(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


class Workers:
    """A worker is replaced if it dies, passes `patience` seconds, or gives a result that `spoils` it."""

    def __init__(self, work, jobs, patience, spoils):
        self.work, self.jobs, self.patience, self.spoils = work, jobs, patience, spoils
        self.idle, self.busy = [], {}

    def close(self):
        for worker in [*self.idle, *self.busy]:
            worker.stop()

    def results(self, tasks):
        """(task, `work(task)`) as each ends. After a crash or a hang, the result is a text that says so."""
        tasks = iter(tasks)
        while True:
            while len(self.busy) < self.jobs and (task := next(tasks, None)) is not None:
                worker = self.idle.pop() if self.idle else _Worker(self.work)
                self.busy[worker] = task, math.inf
                worker.pipe.send(task)
            if not self.busy:
                return
            wait([worker.pipe for worker in self.busy], 1)
            for worker, (task, deadline) in list(self.busy.items()):
                if not worker.pipe.poll():
                    result = f"no answer in {self.patience} s" if time.monotonic() > deadline else None
                elif (result := worker.answer()) is None:
                    self.busy[worker] = task, time.monotonic() + self.patience
                if result is not None:
                    del self.busy[worker]
                    worker.stop() if isinstance(result, str) or self.spoils(result) else self.idle.append(worker)
                    yield task, result
