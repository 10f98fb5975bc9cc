"""Replace signal handlers for the duration of a block."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def handle_signals(numbers: Iterable[int], handler: Callable[[int], object]) -> Iterator[None]:
    """Call `handler` with each signal's number. Only the main thread receives signals."""
    with ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            previous_handler = signal.signal(number, lambda received, _: handler(received))
            stack.callback(signal.signal, number, previous_handler or signal.SIG_DFL)
        yield


@contextmanager
def defer_interrupts(*, discard: bool = False) -> Iterator[None]:
    """Deliver SIGINT and SIGTERM only after the block, or never if `discard` is true."""
    received_signals: list[int] = []
    try:
        with handle_signals((signal.SIGINT, signal.SIGTERM), received_signals.append):
            yield
    finally:
        if received_signals and not discard:
            signal.raise_signal(received_signals[0])
