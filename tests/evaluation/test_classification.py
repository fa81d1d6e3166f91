import json
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import hierjax as hj
from hierjax.evaluation import ClassificationEvaluator, Results, compare, per_example
from hierjax.evaluation.confusions import costliest_confusions, group_confusion, readable_level
from tests.evaluation.samples import (
    CLASSES,
    DISTANCES,
    LINEAGES,
    TREE,
    evaluate,
    plain_metrics,
    sample,
)


def answered(predicted, labels, hierarchy=TREE):
    evaluator = ClassificationEvaluator(hierarchy)
    ids = {"predicted": predicted, "labels": labels}
    evaluator.add(range(len(labels)), {k: list(map(hierarchy.index, v)) for k, v in ids.items()})
    return evaluator.result()


def test_metrics_equal_their_plain_definitions():
    logits, labels = sample(2500)
    metrics, expected = evaluate(logits, labels).metrics, plain_metrics(logits, labels)
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    assert "distance@20" not in metrics


class Tensor:
    """Behaves as PyTorch's do: NumPy gets one only on the CPU, detached, and not in bfloat16."""

    def __init__(self, values, *obstacles):
        self.values, self.obstacles = np.asarray(values), set(obstacles)

    def _without(self, obstacle):
        return Tensor(self.values, *(self.obstacles - {obstacle}))

    def detach(self):
        return self._without("gradient")

    def cpu(self):
        return self._without("device")

    def float(self):
        return self._without("bfloat16")

    def is_floating_point(self):
        return self.values.dtype.kind == "f"

    def element_size(self):
        return 2 if "bfloat16" in self.obstacles else self.values.itemsize

    def __array__(self, dtype=None, copy=None):
        if self.obstacles:
            raise TypeError(self.obstacles)
        return self.values


LOGITS, LABELS = sample()
NAMES, ORDER = np.array(CLASSES)[LABELS], np.argsort(-LOGITS)[:, :5]
PATHS = [tuple(LINEAGES[name]) for name in NAMES]
FILES = [f"img{row:02}.jpg" for row in range(60)]
BATCHES = {
    "names": {"logits": LOGITS, "labels": NAMES.tolist()},
    "bytes": {"logits": LOGITS, "labels": NAMES.astype("S")},
    "categories": {"logits": LOGITS, "labels": pd.Series(NAMES, dtype="category")},
    "paths": {"logits": LOGITS, "labels": PATHS},
    "paths as text": {"logits": LOGITS, "labels": [" > ".join(path) for path in PATHS]},
    "a column for each level": {
        "logits": LOGITS,
        "labels": pd.DataFrame([(*path, None)[:3] for path in PATHS]),
    },
    "ranked names": {"ranking": np.array(CLASSES)[ORDER], "labels": NAMES},
    "frames": {
        "logits": pd.DataFrame(LOGITS, columns=CLASSES).iloc[:, ::-1].assign(file=FILES),
        "labels": pd.Series(NAMES),
    },
    "prefixed columns": {
        "logits": pd.DataFrame(LOGITS, columns=CLASSES).iloc[:, ::-1].add_prefix("logit_"),
        "labels": NAMES,
    },
    "one frame": pd.DataFrame({"logits": list(LOGITS), "labels": NAMES}),
    "a frame of lists": pd.DataFrame(
        {"ranking": np.array(CLASSES)[ORDER].tolist(), "labels": PATHS}
    ),
    "tensors": {
        "logits": Tensor(LOGITS, "gradient", "device", "bfloat16"),
        "labels": Tensor(LABELS, "device"),
    },
    "lists of tensors": {"logits": [Tensor(row, "gradient") for row in LOGITS], "labels": LABELS},
}


@pytest.mark.parametrize("name", BATCHES)
def test_a_batch_may_hold_names_frames_and_tensors(name):
    evaluator, expected = ClassificationEvaluator(TREE), plain_metrics(LOGITS, LABELS)
    evaluator.add(pd.Series(FILES), BATCHES[name])
    results = evaluator.result()
    assert results.arrays["ids"].tolist() == FILES
    assert results.arrays["labels"].tolist() == LABELS.tolist()
    assert results.metrics["distance@5"] == pytest.approx(expected["distance@5"])


@pytest.mark.parametrize(
    "labels",
    [["owl", None, "bird"], pd.Series(["owl", None, "bird"]), [0, np.nan, TREE.index("bird")]],
)
def test_a_missing_label_is_left_out(labels):
    evaluator = ClassificationEvaluator(TREE)
    evaluator.add(range(3), {"predicted": ["owl", "cod", "crow"], "labels": labels})
    assert evaluator.result().arrays["labels"].tolist() == [0, TREE.index("bird")]


def test_results_pair_by_their_texts_in_any_order_and_only_if_those_are_the_same():
    def scored(ids, rows):
        evaluator = ClassificationEvaluator(TREE)
        evaluator.add(np.array(ids)[rows], {"predicted": ORDER[rows, 0], "labels": LABELS[rows]})
        return evaluator.result()

    first, backwards = scored(FILES, slice(None)), scored(FILES, slice(None, None, -1))
    assert tuple(compare(first, backwards).differences["top1_error"]) == (0, 0, 0)
    others = scored([f"other {name}" for name in FILES], slice(None))
    assert "The examples differ" in " ".join(compare(first, others).notes)


def test_the_curve_and_the_hierarchical_scores_equal_the_array_functions():
    logits, labels = sample(2500)
    results, probs = evaluate(logits, labels), softmax(logits, axis=1)
    curve = hj.operating_curve(probs, labels, TREE, thresholds=results.arrays["curve/thresholds"])
    for key in ("correct", "information"):
        np.testing.assert_allclose(results.arrays[f"curve/{key}"], curve[key], atol=1e-3)
    for name, value in hj.hierarchical_scores(
        hj.confident_node(probs, TREE, 0.5), labels, TREE
    ).items():
        assert results.metrics[f"confident_node/hierarchical_{name}"] == pytest.approx(value)


def test_batches_of_any_size_and_order_give_the_same_result_without_compiling():
    logits, labels = sample(2500)
    whole = evaluate(logits, labels)
    compiled = per_example.decode._cache_size()
    evaluator = ClassificationEvaluator(TREE)
    for rows in np.split(np.random.default_rng(0).permutation(2500), [1, 1, 8, 1500]):
        evaluator.add(rows, {"logits": logits[rows], "labels": labels[rows]})
    evaluator.add([0, 0], {"logits": np.full((2, 6), np.nan), "labels": [-1, -1]})
    pieces = evaluator.result()
    assert pieces.metrics == whole.metrics
    for key, array in whole.arrays.items():
        np.testing.assert_allclose(pieces.arrays[key], array)
    assert per_example.decode._cache_size() == compiled


def test_logits_are_ranked_even_where_their_probabilities_underflow():
    logits, labels = sample()
    assert evaluate(1000 * logits, labels).metrics["distance@5"] == pytest.approx(
        plain_metrics(logits, labels)["distance@5"]
    )


def test_a_coarse_example_counts_only_where_one_group_holds_it():
    logits = 9.0 * np.eye(6)[[CLASSES.index(name) for name in ("owl", "cod", "cod", "oak")]]
    results = evaluate(logits, np.array([TREE.index(n) for n in ("owl", "fish", "bird", "animal")]))
    assert [results.metrics[f"level{n}/accuracy"] for n in range(3)] == [1, 2 / 3, 3 / 4]
    assert results.metrics["top1_error"] == 0
    assert np.isnan(results.metrics["mistake_severity"])
    assert "coarse label (3)" in results.notes[0]


def test_sigmoid_scores_merge_by_union():
    # Two birds at 0.5 sum to 1, but their union of 0.75 loses to the fish.
    evaluator = ClassificationEvaluator(TREE, scores="sigmoid")
    evaluator.add([0, 1], {"probs": [[0.5, 0, 0.8, 0.5, 0, 0], [0.0] * 6], "labels": [2, 0]})
    results = evaluator.result()
    assert results.arrays["level1/accuracy"][0] == 1
    assert np.isfinite(results.metrics["expected_distance/distance@5"])


def test_plain_answers_cost_their_distance_and_an_inner_node_its_height():
    pairs = [(a, b) for a in CLASSES for b in CLASSES]
    results = answered(*zip(*pairs, strict=True))
    np.testing.assert_array_equal(results.arrays["distance@1"], DISTANCES.ravel())
    vague = answered(["bird", "animal", "fish", "root"], ["owl"] * 4)
    assert vague.arrays["distance@1"].tolist() == [1, 2, 2, 3]
    assert vague.metrics["hierarchical_precision"] == pytest.approx(4 / 5)
    assert (2 ** vague.arrays["lca_distance"]).round().tolist() == [2, 4, 4, 6]


def test_exact_vague_and_wrong_answers_are_told_apart():
    results = answered(["owl", "bird", "root", "fish", "crow", "owl"], [*["owl"] * 5, "bird"])
    shares = [results.metrics[f"answers/{kind}"] for kind in ("exact", "vague", "wrong")]
    assert shares == [0.2, 0.4, 0.4]
    assert "1 exact, 2 true but vague, 2 wrong" in results.notes[1]


@pytest.mark.parametrize(("length", "ks"), [(1, [1]), (3, [1, 3]), (6, [1, 5, 6])])
def test_a_ranking_gives_the_distances_as_far_as_it_goes(length, ks):
    logits, labels = sample()
    ranking, evaluator = np.argsort(-logits, axis=1)[:, :length], ClassificationEvaluator(TREE)
    for rows in np.split(np.arange(60), [0, 7]):
        evaluator.add(rows, {"ranking": ranking[rows], "labels": labels[rows]})
    metrics = evaluator.result().metrics
    assert {key: value for key, value in metrics.items() if "@" in key} == pytest.approx(
        {f"distance@{k}": DISTANCES[labels[:, None], ranking[:, :k]].mean() for k in ks}
    )
    assert metrics["lca_distance"] == pytest.approx(plain_metrics(logits, labels)["lca_distance"])


def test_in_a_dag_the_common_ancestor_with_the_fewest_classes_counts():
    groups = {"pet": ["dog", "cat", "wolf", "carp"], "canine": ["dog", "wolf"], "tree": ["oak"]}
    edges = [(group, name) for group, names in groups.items() for name in names]
    dag = hj.Hierarchy.from_edges(edges, classes="file")
    results = answered(["wolf", "cat", "oak", "dog"], ["dog"] * 4, dag)
    np.testing.assert_allclose(results.arrays["lca_distance"], [1, 2, np.log2(5), np.nan])


@pytest.mark.parametrize(
    "rounded",
    [lambda p: p.astype(jnp.bfloat16), *(partial(np.round, decimals=n) for n in (1, 2, 3))],
)
@pytest.mark.parametrize("classes", [18, 150])
def test_rounded_probabilities_are_no_logits(rounded, classes):
    spread = np.geomspace(0.001, 30, 200)[:, None]
    probs = rounded(softmax(spread * np.random.default_rng(0).normal(size=(200, classes)), axis=1))
    evaluator = ClassificationEvaluator(hj.Hierarchy.flat(range(classes)))
    evaluator.add(range(200), {"probs": probs, "labels": probs.argmax(axis=1)})
    assert evaluator.result().metrics["top1_error"] == 0


def test_an_answer_in_any_of_the_labels_groups_is_right():
    edges = [("pet", "dog"), ("pet", "cat"), ("canine", "dog"), ("canine", "wolf")]
    dag = hj.Hierarchy.from_edges(edges, classes=["dog", "cat", "wolf"])
    results = answered(["dog", "wolf", "wolf"], ["wolf", "dog", "cat"], dag)
    assert results.arrays["level1/accuracy"].tolist() == [1, 1, 0]
    assert np.trace(group_confusion(results, 1)[1]) == 2


@pytest.mark.parametrize(
    ("indices", "outputs", "message"),
    [
        ([7], {"probs": [[np.nan] * 6], "labels": [0]}, "Example 7 has NaN"),
        ([0], {"probs": [[0.5, 0.5]], "labels": [0]}, r"\(1, 6\), not \(1,\) and \(1, 2\)"),
        ([4], {"probs": [[2.0, 0, 0, 0, 0, 0]], "labels": [0]}, "example 4 .* as 'logits'"),
        ([0], {"probs": np.log([[1 / 6] * 6]), "labels": [0]}, "as 'logits'"),
        ([0], {"probs": [[0.3, 0.2, 0.25, 0.3, 0.2, 0.3]], "labels": [0]}, "sum to 1.55"),
        ([5], {"ranking": [[0, 1, 0, 0, 0, 0]], "labels": [0]}, "example 5 names a node twice"),
        ([0], {"ranking": [[0.9, 0.1]], "labels": [0]}, "'ranking' must be integer node ids"),
        ([0], {"ranking": [0], "labels": [0]}, r"'ranking' \(1, 1\)"),
        ([0], {"predicted": [0], "labels": [99]}, "'labels' must be integer node ids"),
        ([0], {"predicted": [-1], "labels": [0]}, "'predicted' must be integer node ids"),
        ([0], {"predicted": ["owls"], "labels": ["owl"]}, "'predicted': .* no 'owls'"),
        (["a", "a"], {"predicted": [0, 0], "labels": [0, 0]}, "Example a was added twice"),
        ([0, 1], {"predicted": pd.Series([0, 1]), "labels": pd.Series([0, 1])[::-1]}, "Align"),
        ([0], {"scores": [[0.0] * 6], "labels": [0]}, "Every batch needs"),
        ([3, 3], {"predicted": [0, 0], "labels": [0, 0]}, "Example 3 was added twice"),
        ([0], {"predicted": [0], "labels": [-1]}, "no labelled example"),
    ],
)
def test_bad_batches_are_refused(indices, outputs, message):
    def score():
        evaluator = ClassificationEvaluator(TREE)
        evaluator.add(indices, outputs)
        evaluator.result()

    with pytest.raises(hj.InputError, match=message):
        score()


def test_a_refused_batch_leaves_no_trace():
    evaluator = ClassificationEvaluator(TREE)
    evaluator.add(range(30), {"logits": LOGITS[:30], "labels": LABELS[:30]})
    broken = {"logits": np.full((2, 6), np.nan), "labels": [0, 1]}
    for indices, batch, message in [
        ([30, 31], broken, "NaN"),
        ([30], {"predicted": [0], "labels": [0]}, "Every batch needs 'logits'"),
        (["a"], {"logits": LOGITS[:1], "labels": [0]}, "indices that are numbers"),
    ]:
        with pytest.raises(hj.InputError, match=message):
            evaluator.add(indices, batch)
    evaluator.add(range(30, 60), {"logits": LOGITS[30:], "labels": LABELS[30:]})
    assert evaluator.result().metrics == evaluate(LOGITS, LABELS).metrics


def test_confusions_rank_by_examples_times_distance():
    results = answered(["crow"] * 5 + ["oak"] * 2 + ["cod"] * 2 + ["owl"], ["owl"] * 10)
    found = [
        (TREE.names[c.predicted], len(c.rows), c.distance) for c in costliest_confusions(results)
    ]
    assert found == [("oak", 2, 3), ("crow", 5, 1), ("cod", 2, 2)]


def test_groups_are_in_tree_order_and_a_large_level_shows_its_worst():
    groups, counts = group_confusion(answered(["crow", "oak"], ["owl", "owl"]), 0)
    assert [CLASSES[group] for group in groups] == ["owl", "crow", "cod", "sea bass", "oak", "fern"]
    assert counts[0].tolist() == [0, 1, 0, 0, 1, 0, 0]

    flat = hj.Hierarchy.flat([f"c{i}" for i in range(100)])
    groups, counts = group_confusion(answered(["c70"], ["c99"], flat), readable_level(flat))
    assert len(groups) == 36
    assert groups[-1] == 99
    assert counts[-1, -1] == counts.sum() == 1


def test_thumbnails_show_the_examples_that_their_rows_name():
    logits, labels = sample()
    evaluator = ClassificationEvaluator(TREE, image_of=lambda i: np.full((8, 12, 1), i, np.uint8))
    evaluator.add(200 - np.arange(60), {"logits": logits, "labels": labels})
    arrays = evaluator.result().arrays
    assert arrays["top1_error"][arrays["thumbnail_rows"]].all()
    np.testing.assert_array_equal(
        arrays["thumbnails"][:, 0, 0, 0], arrays["indices"][arrays["thumbnail_rows"]]
    )


def test_results_survive_their_folder_and_a_newer_one_is_refused(tmp_path):
    results = answered(["owl"], ["owl"])
    results.files = {"boxes.json": [1]}
    results.save(tmp_path)
    loaded = Results.load(tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["mistake_severity"] is None
    assert json.loads((tmp_path / "boxes.json").read_text()) == [1]
    assert loaded.hierarchy == TREE
    np.testing.assert_equal([loaded.metrics, loaded.arrays], [results.metrics, results.arrays])

    (tmp_path / "evaluation/results.json").write_text('{"version": 3}')
    with pytest.raises(hj.InputError, match="Upgrade"):
        Results.load(tmp_path)
    with pytest.raises(hj.InputError, match="holds no results"):
        Results.load(tmp_path / "elsewhere")


def test_metrics_equal_the_published_code_on_tiered_imagenet(shared):
    reference = np.load(shared / "reference/softmax_tiered.npz")
    source = shared / "taxonomies/tiered_imagenet_isa.txt"
    hierarchy = hj.load_hierarchy(source, classes=reference["classes"].tolist())
    metrics = evaluate(reference["logits"], reference["labels"], hierarchy).metrics
    for key in ("top1_error", "mistake_severity", "distance@1", "distance@5", "distance@20"):
        assert metrics[key] == pytest.approx(reference[key], abs=1e-5)
