"""What a measurement is, and how it is timed. All times are CPU seconds on one core."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

type Work = Callable[[], Any]


@dataclass(frozen=True)
class Ratio:
    """Seconds for equal work, such as 1,000 effective draws, and how well the answers agreed.

    A case raises if they do not agree.
    """

    ours: float
    baseline: float
    agreement: str


@dataclass(frozen=True)
class Measurement:
    kind: str
    work: str
    function: Callable[..., Any]
    baseline: str = ""
    target: float = 0.0


MEASUREMENTS: list[Measurement] = []


def _registering(kind: str, work: str, *details: Any) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        MEASUREMENTS.append(Measurement(kind, work, function, *details))
        return function

    return register


def case(work: str, *, baseline: str, target: float) -> Callable[[Any], Any]:
    """Mark a function that returns a `Ratio`. `target` is the least baseline / ours.

    To serve several rows from one run, let their functions call a `functools.cache`d one.
    """
    return _registering("ratio", work, baseline, target)


def scale(work: str) -> Callable[[Any], Any]:
    """Mark a function of a share, 0.1 or 1 of the full size, that prepares and returns the work.

    Each share runs in a process of its own, for its time and its peak memory.
    """
    return _registering("scale", work)


def timing(work: str) -> Callable[[Any], Any]:
    """Mark a function that returns {"description of the input": work}, small and then large."""
    return _registering("timing", work)


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work: Work, repeats: int = 1) -> tuple[float, Any]:
    """Return the least time of `repeats` runs, child processes included, and the last result."""
    times = []
    for _ in range(repeats):
        start, result = _cpu_seconds(), work()
        times.append(_cpu_seconds() - start)
    return min(times), result


def python(*arguments: Any) -> str:
    """Run a new Python process, as in python("-m", "rarebayes", ...), and return its output."""
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise RuntimeError(f"{command} failed:\n{finished.stderr[-2000:]}")
    return finished.stdout
