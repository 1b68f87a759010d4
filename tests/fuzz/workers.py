"""Worker processes that outlast a crash or a hang in one of them."""

import multiprocessing
import time
from multiprocessing.connection import wait

_FORK = multiprocessing.get_context("fork")


class _Worker:
    def __init__(self, work):
        self.pipe, other_end = _FORK.Pipe()
        self.process = _FORK.Process(target=self._serve, args=(work, other_end), daemon=True)
        self.process.start()
        other_end.close()

    def _serve(self, work, pipe):
        self.pipe.close()
        while True:
            pipe.send(work(pipe.recv()))

    def stop(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


def results(work, tasks, jobs, patience, spoils):
    """(task, `work(task)`) as each ends. For a process that dies or passes `patience` seconds, the result is a text.

    A worker is replaced after a result that `spoils` it, as a fault on a GPU does.
    """
    tasks, idle, busy = iter(tasks), [], {}
    try:
        while True:
            while len(busy) < jobs and (task := next(tasks, None)) is not None:
                worker = idle.pop() if idle else _Worker(work)
                worker.pipe.send(task)
                busy[worker] = task, time.monotonic() + patience
            if not busy:
                return
            ready = wait([worker.pipe for worker in busy], 1)
            for worker, (task, deadline) in list(busy.items()):
                if worker.pipe in ready or time.monotonic() > deadline:
                    result = _answer(worker) if worker.pipe in ready else f"no answer in {patience} s"
                    del busy[worker]
                    worker.stop() if isinstance(result, str) or spoils(result) else idle.append(worker)
                    yield task, result
    finally:
        for worker in [*idle, *busy]:
            worker.stop()


def _answer(worker):
    try:
        return worker.pipe.recv()
    except EOFError:
        worker.process.join()
        return f"the process died with status {worker.process.exitcode}"
