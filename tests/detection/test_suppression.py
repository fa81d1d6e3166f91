import functools

import jax
import jax.export
import numpy as np
import pytest

import hierjax as hj
from hierjax.detection import multilevel_nms, nms
from tests.detection.plain import greedy_nms, random_boxes

TREE = hj.Hierarchy.from_dict(
    {"animal": {"pet": ["cat", "dog"], "wild": ["fox"]}, "thing": {"car": ["van", "bus"]}},
    classes="file",
)
DAG = hj.Hierarchy.from_dict(
    {"pet": ["cat", "dog"], "canine": ["dog", "fox"], "car": ["van", "bus"]}, classes="file"
)


@pytest.fixture(autouse=True)
def _strict_ranks():
    with jax.numpy_rank_promotion("raise"):
        yield


def kept(*args, **options):
    indices, valid = map(np.asarray, nms(*args, **options))
    return indices[valid].tolist()


@pytest.mark.parametrize("limit", [20, 500])
@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.7])
@pytest.mark.parametrize("seed", range(3))
def test_nms_keeps_what_a_greedy_loop_keeps(seed, threshold, limit):
    rng = np.random.default_rng(seed)
    boxes, labels = random_boxes(rng, 400, 60), rng.integers(0, seed + 1, 400)
    scores = rng.normal(size=400).round(1)  # Many ties.
    expected = greedy_nms(boxes, scores, labels, threshold, limit)
    assert kept(boxes, scores, labels, iou_threshold=threshold, max_detections=limit) == expected


def test_a_suppressed_box_suppresses_nothing_along_a_long_chain():
    boxes = np.array([[3 * i, 0, 3 * i + 10, 10] for i in range(400)], np.float32)
    chain = kept(boxes, -np.arange(400.0), np.zeros(400, int), max_detections=500)
    assert chain == list(range(0, 400, 2))


def test_an_overlap_of_exactly_the_threshold_survives():
    assert kept([[0, 0, 2, 2], [0, 0, 2, 1]], [0.9, 0.8], [0, 0]) == [0, 1]


def test_padding_nan_scores_and_no_boxes_give_nothing():
    boxes = [[0, 0, 5, 5], [0, 0, 5, 5], [9, 9, 12, 12]]
    assert kept(boxes, [np.nan, -3.0, -np.inf], [0, 0, 0]) == [1]
    assert kept(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int)) == []


def test_ten_thousand_boxes_need_little_memory():
    rng = np.random.default_rng(0)
    inputs = random_boxes(rng, 10_000), rng.random(10_000, np.float32), rng.integers(0, 3, 10_000)
    compiled = jax.jit(nms).lower(*inputs).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10_000**2 / 100
    assert compiled(*inputs)[0].tolist() == greedy_nms(*inputs, 0.5, 100)


def test_an_accelerator_gets_one_loop_and_no_scatter():
    inputs = np.zeros((1000, 4), "f"), np.zeros(1000, "f"), np.zeros(1000, np.int32)
    module = jax.export.export(jax.jit(nms), platforms=["tpu"])(*inputs).mlir_module()
    assert (module.count("stablehlo.while"), module.count("stablehlo.scatter")) == (1, 0)


def test_float16_boxes_with_a_large_class_id_give_the_boxes_of_float32():
    rng = np.random.default_rng(0)
    boxes = (random_boxes(rng, 400, 60) * 10).astype(np.float16)
    scores, labels = rng.random(400), rng.choice([899, 900], 400)
    expected = greedy_nms(boxes, scores, labels, 0.5, 100)
    assert kept(boxes, scores, labels) == kept(boxes.astype(np.float32), scores, labels) == expected


def plain_level(boxes, probs, level, combine, sections, candidates):
    chosen = []
    for rows in np.split(np.arange(len(probs)), np.cumsum(sections)[:-1]):
        pairs = []
        for row in rows:
            for group in range(len(level)):
                members = level.members(group)
                best = members[probs[row, members].argmax()]
                box = boxes[row, best] if boxes.ndim == 3 else boxes[row]
                pairs.append((box, combine(probs[row, members].astype(float)), group))
        chosen += sorted((p for p in pairs if p[1] > 0.05), key=lambda p: -p[1])[:candidates]
    return [chosen[i] for i in greedy_nms(*zip(*chosen, strict=True), 0.5, 100)]


@pytest.mark.parametrize(
    ("hierarchy", "softmax", "sections"),
    [(TREE, False, (40, 20)), (DAG, False, (60,)), (TREE, True, (60,)), (DAG, True, (60,))],
)
def test_multilevel_nms_equals_its_definition_in_a_jitted_batch(hierarchy, softmax, sections):
    rng = np.random.default_rng(0)
    if softmax:
        boxes = random_boxes(rng, 600, 30).reshape(2, 60, 5, 4)
        probs = rng.dirichlet([0.3] * 5 + [3], (2, 60))[..., :5].astype(np.float32)
        aggregate, combine = hj.aggregate_sum, np.sum
    else:
        boxes = random_boxes(rng, 120, 30).reshape(2, 60, 4)
        probs = rng.random((2, 60, 5), np.float32) ** 8
        aggregate, combine = hj.aggregate_union, lambda p: 1 - np.prod(1 - p)
    decode = functools.partial(
        multilevel_nms, aggregate=aggregate, sections=sections, max_candidates=30
    )
    levels = jax.device_get(jax.jit(jax.vmap(decode, (0, 0, None)))(boxes, probs, hierarchy))
    for level, found in zip(hierarchy.levels, levels, strict=True):
        for image, valid in enumerate(found.valid):
            plain = plain_level(boxes[image], probs[image], level, combine, sections, 30)
            expected_boxes, scores, groups = zip(*plain, strict=True)
            np.testing.assert_array_equal(found.boxes[image, valid], expected_boxes)
            np.testing.assert_allclose(found.scores[image, valid], scores, rtol=1e-5)
            np.testing.assert_array_equal(found.labels[image, valid], groups)
        assert (found.labels[~found.valid] == -1).all()


@pytest.mark.slow
def test_two_weak_siblings_make_one_confident_parent():
    classes, groups = multilevel_nms([[0, 0, 9, 9]], [[0.04, 0.04, 0, 0, 0]], TREE, num_levels=2)
    assert not classes.valid.any()
    assert groups.valid.sum() == 1
    assert groups.scores[0] == pytest.approx(0.0784)
    assert TREE.levels[1].names[groups.labels[0]] == "pet"


def test_an_aggregate_of_ones_own_picks_its_own_candidates_and_nan_is_no_score():
    boxes = [[0, 0, 9, 9], [20, 20, 29, 29], [40, 40, 49, 49]]
    probs = [[0.9, 0, 0, 0, np.nan], [0, 0, 0.6, 0, 0], [np.nan] * 5]

    def mean(probs, level):
        return hj.aggregate_sum(probs, level) / np.bincount(level.group_ids)[None]

    for aggregate, best in ((hj.aggregate_sum, [0.9, 0.9]), (mean, [0.9, 0.6])):
        found = multilevel_nms(
            boxes, probs, TREE, aggregate=aggregate, max_candidates=1, num_levels=2
        )
        np.testing.assert_allclose([level.scores[0] for level in found], best)


def test_an_image_without_boxes_has_no_detections():
    _, found = multilevel_nms(np.zeros((0, 4)), np.zeros((0, 5)), TREE, num_levels=2)
    assert found.valid.tolist() == [False] * 100


@pytest.mark.parametrize(
    ("boxes", "probs", "options", "message"),
    [
        ((3, 4), (3, 6), {}, "none for background"),
        ((2, 4), (3, 5), {}, "to go with `probs`"),
        ((3, 4), (3, 5), {"num_levels": 4}, "from 1 to 3"),
        ((3, 4), (3, 5), {"sections": (1, 1)}, "add up"),
        ((3, 4), (3, 5), {"max_detections": 0}, "at least 1"),
    ],
)
def test_wrong_arguments_are_explained(boxes, probs, options, message):
    with pytest.raises(hj.InputError, match=message):
        multilevel_nms(np.zeros(boxes), np.zeros(probs), TREE, **options)
