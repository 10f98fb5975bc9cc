"""A progress bar for terminals and notebooks, and none for logs and pipes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm


@contextmanager
def show_progress(
    label: str, total: int | None, *, unit: str, enabled: bool = True
) -> Iterator[Callable[[int], object] | None]:
    """Yield a function to call with each amount of finished work, or None if there is no display.

    The bar goes to standard error, appears after half a second and is cleared at the end.
    Without a `total`, it shows a count.
    """
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    if not (enabled and sys.stderr and (in_notebook or sys.stderr.isatty())):
        yield None
        return
    with tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        unit_scale=(total or 0) > 9999,
        delay=0.5,
        leave=False,
    ) as bar:
        yield bar.update
