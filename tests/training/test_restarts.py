"""A run on a large custom source reads only a sample of it when it goes on."""

import dataclasses
import shutil

import numpy as np
import pytest

from hierjax import Hierarchy
from hierjax.data.holdout.partition import Past, Rules
from hierjax.data.source_scans import SourcePair
from hierjax.data.sources import SAMPLE
from hierjax.errors import InputError
from hierjax.training import load_config, train
from tests.training.processes import assert_same_run

COUNT = 3 * SAMPLE
UNSAMPLED = 1


class Source:
    def __init__(self, count, seed):
        self.rows = np.random.default_rng(seed).normal(size=(count, 12)).astype("f4")
        self.names, self.reads = ["cat", "dog"] * (count // 2), 0

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        self.reads += 1
        return self.rows[index], self.names[index]


def sources():
    first, second = Source(COUNT, 0), Source(20, 1)
    second.rows[4] = first.rows[10] + 1e-4  # Only comparing all the examples shows this.
    first.labels, first.groups = list(first.names), np.arange(COUNT) // 2
    return first, second


@pytest.fixture(scope="module")
def scanned():
    return SourcePair(sources()).divide(Rules(), Past())


def test_a_sample_gives_the_same_partition(scanned):
    first, second = sources()
    again = SourcePair((first, second), scanned.scan).divide(Rules(), Past(scanned.record))
    assert first.reads < SAMPLE + 50
    assert (again.left_out, again.changes) == (1, [])
    for name in ("train", "evaluation", "training_groups", "groups", "digest"):
        np.testing.assert_array_equal(getattr(again, name), getattr(scanned, name))


@pytest.mark.parametrize(
    "change",
    [
        lambda x, _: x.rows.__setitem__(-1, 0),
        lambda x, _: x.names.reverse(),
        lambda x, _: x.labels.__setitem__(UNSAMPLED, "cat"),
        lambda x, _: x.groups.__setitem__(UNSAMPLED, 77),
        lambda _, y: setattr(y, "rows", y.rows[:-1]),
        lambda _, y: y.rows.__setitem__(7, 0),
    ],
)
def test_a_visible_change_has_everything_read_again(scanned, change):
    change(*(pair := sources()))
    SourcePair(pair, scanned.scan)
    assert pair[0].reads > COUNT


def test_a_damaged_scan_only_costs_time(scanned):
    SourcePair(pair := sources(), scanned.scan[:-100])
    assert pair[0].reads > COUNT


@pytest.mark.parametrize("what", ["leak", "label"])
def test_any_other_change_is_refused_when_it_is_read(scanned, what):
    first, second = sources()
    if what == "leak":
        first.rows[UNSAMPLED] = second.rows[0]
    else:
        first.names[UNSAMPLED] = "cat"
    checked = SourcePair((first, second), scanned.scan).train
    assert checked.read(UNSAMPLED + 2)[1] == 1
    with pytest.raises(InputError, match=r"has changed at \[1\] since the run began"):
        checked.read(UNSAMPLED)


@pytest.mark.slow
def test_a_run_goes_on_exactly_and_a_leak_stops_it(tmp_path, monkeypatch):
    pair = sources()
    monkeypatch.setattr("hierjax.data.classification.call_part", lambda *_: pair)
    # Fitting that model reads a bounded sample of its own, after the last step.
    monkeypatch.setattr("hierjax.training.eval_loop.EvalLoop.fit_unknown", lambda *_: None)
    config = load_config("embeddings:flat", ["--config.optimizer.schedule=constant"])
    config.hierarchy.source, config.batch_size = Hierarchy.flat(["cat", "dog"]), 150
    config.data = sources
    config.log_every = config.eval_every = 1

    def run(name, steps, **options):
        return train(
            dataclasses.replace(config, steps=steps), tmp_path / name, report=False, **options
        )

    run("whole", 2), run("stopped", 1)
    shutil.copytree(tmp_path / "stopped", tmp_path / "changed")
    pair[0].reads = 0
    run("stopped", 2)
    assert pair[0].reads < SAMPLE + 250
    assert_same_run(tmp_path / "stopped", tmp_path / "whole", 0)
    pair[0].rows[UNSAMPLED] = pair[1].rows[0]
    with pytest.raises(InputError, match="add --accept-changes"):
        run("changed", 20)
    notes = " ".join(run("changed", 20, accept_changes=True).notes)
    assert "Left out 2 evaluation example(s)" in notes
