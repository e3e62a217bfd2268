"""Progress bars that appear only once the work has proved slow."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager

PATIENCE = 2.0


def is_watched() -> bool:
    """Whether a person sees the output as it appears: in a terminal or a notebook."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def track[Item](items: Iterable[Item], task: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items. If they take over two seconds, show a bar that vanishes at the end."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    remaining, deadline = iter(items), time.monotonic() + PATIENCE
    for done, item in enumerate(remaining, start=1):
        yield item
        if time.monotonic() > deadline and is_watched():
            yield from _with_bar(remaining, task, done, total)


@contextmanager
def working(task: str) -> Iterator[None]:
    """For work that has no steps to count: after two seconds, show the time that it has taken."""
    finished, started = threading.Event(), time.monotonic()

    def show() -> None:
        if finished.wait(PATIENCE):
            return
        from tqdm import tqdm

        with tqdm(bar_format="{desc}", leave=False) as line:
            while not finished.wait(PATIENCE / 4):
                line.set_description_str(f"{task}: {time.monotonic() - started:.0f} s")

    if not is_watched():
        yield
        return
    (clock := threading.Thread(target=show, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        clock.join()


def _with_bar[Item](
    items: Iterator[Item], task: str, done: int, total: int | None
) -> Iterator[Item]:
    from tqdm import tqdm

    yield from tqdm(items, desc=task, initial=done, total=total, leave=False, mininterval=0.5)
