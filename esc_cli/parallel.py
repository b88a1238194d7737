"""Work spread over the cores, and over torchrun's ranks. Decoding, resampling and onnxruntime release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass


@dataclass(frozen=True)
class Rank:
    """Which of torchrun's processes this is. Without torchrun it is the only one."""

    index: int = 0
    count: int = 1
    local_index: int = 0  # on this machine
    local_count: int = 1


def current_rank() -> Rank:
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    return Rank(*(int(os.environ[name]) for name in names)) if set(names) <= set(os.environ) else Rank()


def core_count() -> int:
    """This rank's share."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // current_rank().local_count)


def ordered_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """Like `map` on threads, reading only a few items ahead so that memory stays flat. One worker reads none ahead."""
    workers = workers or core_count()
    if workers == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
