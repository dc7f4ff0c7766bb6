"""Work on scans with every core."""

import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

SCANS_PER_PROCESS = 200  # fewer take less time than it does to start
_VARIABLES = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"),
    **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**25)),  # keep freed memory
}


def cores() -> int:
    """The cores that this process may use, in a container too."""
    import joblib

    return int(joblib.cpu_count())


def on_all_cores(
    work: Callable[[Item], Result], items: Iterable[Item], lot: int = 1, traced: int = 0
) -> Generator[Result, None, None]:
    """`map`, in order and only a little ahead of the reader, so that memory stays flat and Ctrl-C acts.

    Threads do for decoding, which releases the interpreter. Finding a retina or describing it takes many
    small steps that hold it, so if many scans are to be `traced`, processes do the work, and it must pickle.
    """
    processes = min(cores(), traced // SCANS_PER_PROCESS)
    workers = processes if processes > 1 else cores()
    waiting: deque[Future[list[Result]]] = deque()
    with _processes(workers) if processes > 1 else ThreadPoolExecutor(workers) as pool:
        for part in lots(items, lot):
            waiting.append(pool.submit(_each, work, part))
            if len(waiting) > 2 * workers:
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()


def lots(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while part := list(islice(remaining, size)):
        yield part


def _each(work: Callable[[Item], Result], items: list[Item]) -> list[Result]:
    return list(map(work, items))


def _processes(count: int) -> Executor:
    """loky's need no `__main__` guard in the user's script, and end by themselves if we are killed."""
    from joblib.externals.loky import ProcessPoolExecutor

    leave_ctrl_c_to_us = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    return ProcessPoolExecutor(count, timeout=30, initializer=leave_ctrl_c_to_us, env=_VARIABLES)
