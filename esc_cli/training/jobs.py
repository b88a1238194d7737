"""Several models at once, a process each, for when one cannot fill the cores or the card."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

import torch

from esc_cli.errors import EscError
from esc_cli.evaluation.run_folder import LOG_FILE
from esc_cli.progress import Meter


@dataclass(frozen=True)
class Job:
    work: Callable[[], object]  # picklable
    folders: list[Path]  # of its folds, whose logs show its progress
    epochs: int  # of each


def run_at_once(
    jobs: Sequence[Job], count: int, meter: Meter
) -> Generator[tuple[int, BaseException | None], None, None]:
    """Each job's index as it ends, and what it raised."""
    count, done = min(count, len(jobs)), _epochs_done(jobs)
    meter.start(f"Training {count} at once", sum(job.epochs * len(job.folders) for job in jobs) - done)
    threads = max(1, torch.get_num_threads() // count)
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker, (threads,)) as pool:
        running = {pool.submit(job.work): index for index, job in enumerate(jobs)}
        try:
            while running:
                for ended in wait(running, 1, FIRST_COMPLETED).done:
                    if isinstance(ended.exception(), BrokenProcessPool):
                        raise EscError("A job was killed, perhaps for lack of memory. Repeat it with fewer --jobs.")
                    yield running.pop(ended), ended.exception()
                meter.advance((now := _epochs_done(jobs)) - done)
                done = now
        finally:
            # Leaving the pool would wait for them, and their checkpoints lose at most an epoch.
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()


def _epochs_done(jobs: Sequence[Job]) -> int:
    logs = (folder / LOG_FILE for job in jobs for folder in job.folders)
    return sum(log.read_bytes().count(b"\n") - 1 for log in logs if log.exists())


def _start_worker(threads: int) -> None:
    torch.set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would keep its fold locked against the command that resumes it."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
