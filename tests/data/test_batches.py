import dataclasses

import jax
import numpy as np
import pytest

from hierjax import InputError
from hierjax.config.classification import ImageDataConfig
from hierjax.data.batches import BatchRequest, evaluation_batches, training_batches
from hierjax.data.holdout.draw import hold_out
from hierjax.data.images import ImageExamples
from hierjax.io.images.labelled_images import ArrayImages


@dataclasses.dataclass
class Numbers:
    count: int
    groups: np.ndarray | None = None

    def __len__(self):
        return self.count

    def load(self, request):
        return {"index": request.indices, "draw": request.uniform(1)[:, 0]}


def stream(examples, steps, seed=0):
    with training_batches(examples, 4, seed=seed, steps=steps) as batches:
        return np.array([[batch["index"], batch["draw"], batch["position"]] for batch in batches])


def test_each_epoch_shows_every_example_in_a_new_order():
    first, second = stream(Numbers(10), range(6))[:, 0].reshape(2, -1)
    assert set(first) == set(second) == set(range(10))
    assert (first != second).any()


def test_batches_depend_on_the_seed_and_the_step_alone(monkeypatch):
    whole = stream(Numbers(10), range(8))
    np.testing.assert_array_equal(stream(Numbers(10), range(5, 8)), whole[5:])
    assert (stream(Numbers(10), range(8), seed=1) != whole).any()
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    np.testing.assert_array_equal(stream(Numbers(10), range(8)), whole[..., 2:])


def test_a_batch_keeps_to_one_group():
    indices = stream(Numbers(16, np.arange(16) % 2), range(8))[:, 0]
    assert (np.ptp(indices % 2, axis=1) == 0).all()


@pytest.mark.parametrize("size", [1, 4, 21, 50])
def test_evaluation_gives_every_example_once(size):
    with evaluation_batches(Numbers(21, np.arange(21) % 3), size) as batches:
        batches = list(batches)
    assert {len(batch["index"]) for _, batch in batches} == {size}
    assert sorted(np.concatenate([batch["index"][: len(real)] for real, batch in batches])) == list(
        range(21)
    )


def test_arrays_that_need_no_crop_give_what_cropping_each_would():
    grey = np.random.default_rng(0).integers(0, 256, (6, 5, 5), np.uint8)
    config = ImageDataConfig(image_size=5, min_crop_area=1, eval_crop=1)
    opaque = np.stack([grey, grey, grey, np.full_like(grey, 255)], -1)  # Takes the general path.
    fast, general = (
        ImageExamples(
            ArrayImages(images, np.array([0, 1, -1] * 2), "ab"),
            np.arange(6),
            np.array([7, 3]),
            config,
        ).load(BatchRequest(np.arange(6), training=True))
        for images in (grey, opaque)
    )
    np.testing.assert_array_equal(fast["inputs"], general["inputs"])
    assert (fast["inputs"][..., 0] != grey).any()
    assert fast["labels"].tolist() == general["labels"].tolist() == [7, 3, -1] * 2


def test_the_hold_out_is_seeded_and_stratified():
    labels = np.repeat([0, 1, 2], [50, 10, 1])
    kept, held = hold_out(labels, 0.2, seed=0)
    assert np.bincount(labels[held], minlength=3).tolist() == [10, 2, 0]
    assert sorted([*kept, *held]) == list(range(61))
    assert (held == hold_out(labels, 0.2, seed=0)[1]).all()
    assert (held != hold_out(labels, 0.2, seed=1)[1]).any()
    with pytest.raises(InputError, match="too few"):
        hold_out(np.arange(5), 0.2, seed=0)
