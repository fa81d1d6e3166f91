"""Turning SIGTERM and Ctrl-C into a stop that all hosts make at the same step."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

import numpy as np
from jax.typing import ArrayLike

from hierjax import devices


class Interrupted(KeyboardInterrupt):
    """A run stopped on request, with everything saved."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {step}. The same command goes on from there.")
        self.signal_number = signal_number


class StopRequest:
    """Whether this host has been asked to stop."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._no, self._yes = devices.replicate((np.float32(0), np.float32(1)))

    @property
    def flag(self) -> ArrayLike:
        """The answer as 0 or 1 on every local device, for a step to share with the other hosts."""
        return self._yes if self.signal_number else self._no

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Handles SIGINT and SIGTERM. A second Ctrl-C stops at once, without saving."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_number = number
