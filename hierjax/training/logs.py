"""A run's log, with one row per step: as JSON Lines, and mirrored for TensorBoard."""

import contextlib
import json
import math
import os
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from etils import epath

from hierjax import devices
from hierjax.evaluation.registry import Metric
from hierjax.paths import is_remote, write_bytes, write_text

Row = dict[str, Any]
Callback = Callable[[int, dict[str, float]], object]

STALLED = "train/evaluations_since_best"

_FLUSH_SECONDS = 30


def read_log(folder: epath.Path) -> list[Row]:
    """The rows logged so far, without any that a kill, a power cut or a full disk spoilt."""
    path = folder / "log.jsonl"
    *whole_lines, _ = (path.read_bytes() if path.exists() else b"").split(b"\n")
    rows = []
    for line in whole_lines:
        with contextlib.suppress(ValueError):
            rows.append(json.loads(line.rpartition(b"\0")[2]))
    return [row for row in rows if isinstance(row, dict) and "step" in row]


def best_step(metric: Metric, rows: list[Row], among: Collection[int]) -> int | None:
    """Of the steps `among`, the one that was evaluated best. The later wins a tie."""
    scores = [(score, step) for step, score in _scores(metric, rows).items() if step in among]
    return max(scores)[1] if scores else None


def count_stalled(metric: Metric, rows: list[Row], newest: Row) -> int:
    """How many evaluations have followed the first that reached the best score."""
    scores = list(_scores(metric, [*rows, newest]).values())
    count = len(scores) - 1 - scores.index(max(scores)) if scores else 0
    return devices.ask_main_host(lambda: count)  # All hosts must stop together.


def out_of_patience(rows: list[Row], step: int, patience: int) -> bool:
    """Whether a run stops early at `step`. The log decides, so that a resumed run agrees."""
    return any(row["step"] == step and row.get(STALLED, 0) >= patience > 0 for row in rows)


def _scores(metric: Metric, rows: list[Row]) -> dict[int, float]:
    """By step, the values of the metric that are defined, signed so that higher is better."""
    values = ((row["step"], row.get(f"eval/{metric.name}")) for row in rows)
    return {step: metric.sign * x for step, x in values if x is not None and not math.isnan(x)}


class Log:
    """Appends to the log of a run that goes on from `step`. Rows past that step are dropped.

    Every host has the rows, and only the main host writes them.
    """

    def __init__(self, folder: epath.Path, step: int, callbacks: Sequence[Callback] = ()) -> None:
        from tensorboardX.event_file_writer import EventsWriter  # Reading a log does without.

        self._path, self._callbacks = folder / "log.jsonl", callbacks
        logged = devices.ask_main_host(lambda: read_log(folder))
        self.rows = [row for row in logged if row["step"] <= step]
        if not devices.is_main_host():
            return
        self._rewrite()
        # Event files cannot be cut, so they are written anew from the rows that stay.
        self._board_folder = board = folder / "tensorboard"
        board.rmtree(missing_ok=True)
        board.mkdir(exist_ok=True)
        # tensorboardX would upload with a client of its own, which fails in ways of its own.
        self._staging = tempfile.TemporaryDirectory() if is_remote(folder) else None
        # SummaryWriter's thread would die on a full disk, and leave the run waiting for it.
        self._board = EventsWriter(
            os.path.join(self._staging.name if self._staging else board, "events")
        )
        self._flushed = time.monotonic()
        for row in self.rows:
            self._mirror(row)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        """Adds the row of `step`."""
        finite = {key: float(x) if math.isfinite(x) else None for key, x in values.items()}
        self.rows.append({"step": step, **finite})
        if not devices.is_main_host():
            return
        if not is_remote(self._path):
            with open(self._path, "a", encoding="utf-8") as file:
                file.write(json.dumps(self.rows[-1]) + "\n")
        self._mirror(self.rows[-1])
        if time.monotonic() > self._flushed + _FLUSH_SECONDS:
            self._flush_board()
        for callback in self._callbacks:
            callback(step, {name: float(value) for name, value in values.items()})

    def flush(self) -> None:
        """Stores all rows. In a bucket, where nothing can be appended, only this does."""
        if not devices.is_main_host():
            return
        self._flush_board()
        if self._staging is not None:
            self._rewrite()
            for file in epath.Path(self._staging.name).iterdir():
                write_bytes(self._board_folder / file.name, file.read_bytes())

    def close(self) -> None:
        if not devices.is_main_host():
            return
        self._board.close()
        if self._staging is not None:
            self._staging.cleanup()

    def _flush_board(self) -> None:
        self._board.flush()
        self._flushed = time.monotonic()

    def _rewrite(self) -> None:
        write_text(self._path, "".join(json.dumps(row) + "\n" for row in self.rows))

    def _mirror(self, row: Row) -> None:
        from tensorboardX.proto.event_pb2 import Event

        event = Event(step=row["step"], wall_time=time.time())
        for key, value in row.items():
            if key != "step" and value is not None:
                event.summary.value.add(tag=key, simple_value=value)
        self._board.write_event(event)
