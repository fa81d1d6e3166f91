"""DETR beside a stored result of `transformers`, and its loss beside a plain definition."""

import itertools
import json

import jax
import numpy as np
import pytest
from scipy.special import softmax

import hierjax as hj
from hierjax import devices
from hierjax.io.detr import read_detr_spec
from hierjax.models.detection.set_loss import set_losses
from hierjax.models.detection.targets import Objects
from hierjax.settings.loss import LossConfig
from hierjax.training.tasks.detection import _ClassLoss
from tests.detection.plain import iou
from tests.models import detr_case as case

PETS = hj.Hierarchy.from_dict({"pet": ["cat", "dog"], "car": ["van", "taxi"]}, classes="file")


@pytest.mark.slow
def test_the_published_detr_gives_the_outputs_and_losses_of_transformers():
    theirs = np.load(case.STORED)
    for name, ours in case.our_results(case.small_batch()).items():
        found = ours[:, case.STORED_QUERIES] if ours.ndim else ours
        assert found == pytest.approx(theirs[name], abs=1e-3), name


def plain_box_losses(a, b):
    def centred(box):
        return np.append((box[:2] + box[2:]) / 2, box[2:] - box[:2])

    union = (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2])) / (1 + iou(a, b))
    hull = np.prod(np.maximum(a, b)[2:] - np.minimum(a, b)[:2])
    return np.array([5 * np.abs(centred(a) - centred(b)).sum(), 2 * (2 - iou(a, b) - union / hull)])


def random_boxes(rng, *shape):
    low = rng.uniform(0, 0.5, (*shape, 2))
    return np.concatenate([low, low + rng.uniform(0.1, 0.5, low.shape)], axis=-1)


def test_the_loss_is_that_of_the_cheapest_matching_with_coarse_labels_crowds_and_padding():
    rng, pet = np.random.default_rng(0), PETS.index("pet")
    # More slots than queries, a coarse label, an empty image, and a crowd that covers everything.
    labels = np.array([[0, pet, 3, -1, -1], [pet, 2, -1, -1, -1], [-1] * 5, [1, 2, -1, -1, -1]])
    crowd = np.zeros(labels.shape, bool)
    boxes, logits = random_boxes(rng, 4, 4), 3 * rng.normal(size=(4, 4, 5))
    truth = random_boxes(rng, 4, 5) * (labels >= 0)[..., None]
    truth[3, 1], crowd[3, 1] = (0, 0, 1, 1), True
    class_sum = weight_sum = box_sums = 0
    for image, probs in enumerate(softmax(logits, axis=-1)):
        rows = np.flatnonzero((labels[image] >= 0) & ~crowd[image])
        chance = {r: probs[:, PETS.classes_under(labels[image, r])].sum(1) for r in rows}
        pair = {
            (q, r): plain_box_losses(boxes[image, q], truth[image, r])
            for q in range(4)
            for r in rows
        }
        best = min(
            (
                list(zip(queries, rows, strict=True))
                for queries in itertools.permutations(range(4), len(rows))
            ),
            key=lambda pairs: sum(pair[q, r].sum() - chance[r][q] for q, r in pairs),
        )
        box_sums += sum(pair[match] for match in best)
        for query in range(4):
            row = dict(best).get(query)
            weight = 0.1 * (image != 3) if row is None else 1
            weight_sum += weight
            if row is None:
                class_sum -= weight * np.log(probs[query, -1])
                continue
            group = np.log(
                probs[query, :2].sum()
                if labels[image, row] in (0, 1, pet)
                else probs[query, 2:4].sum()
            )
            class_sum -= 0.7 * np.log(chance[row][query]) + 0.3 * group

    class_loss = _ClassLoss(LossConfig(level_weights=(0.7, 0.3)), PETS, "softmax")
    on_two_devices = jax.vmap(
        lambda *x: devices.pmean(set_losses(*x, PETS, class_loss)), axis_name=devices.AXIS
    )
    given = boxes, logits, Objects(truth, labels, crowd)
    found = jax.jit(on_two_devices)(*jax.tree.map(lambda x: x.reshape(2, 2, *x.shape[1:]), given))
    assert found["class_loss"][0] == pytest.approx(class_sum / weight_sum, rel=1e-5)
    assert [found["box_loss"][0], found["giou_loss"][0]] == pytest.approx(box_sums / 6, rel=1e-5)


def test_another_architecture_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "conditional_detr"}))
    with pytest.raises(hj.InputError, match="model_type is 'conditional_detr', and must be 'detr'"):
        read_detr_spec(str(tmp_path))
