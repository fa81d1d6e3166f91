"""Unknown classes: the hierarchy with them, their probabilities, and the promise that they keep."""

import contextlib
import functools

import jax
import jax.export
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import hierjax as hj
from hierjax.answering import AnswerOptions, AnswerRule, HeldOut
from hierjax.unknown import calibration_examples, fit_unknown, unknown_probabilities
from tests import plain
from tests.clusters import NAMES, WHOLE, WIDTH, draw_examples, foreign_examples

LABELS = np.arange(24 * 20) % 24
NEW = draw_examples(np.arange(24), seed=1)
PROBS = np.random.default_rng(0).dirichlet(np.ones(24), 24).astype(np.float32)


@functools.cache
def fitted(hierarchy=WHOLE):
    return fit_unknown(draw_examples(LABELS), LABELS, hierarchy)


@plain.hierarchies()
def test_with_unknown_adds_a_class_under_each_inner_node(hierarchy, tmp_path):
    wide, count = hierarchy.with_unknown(), hierarchy.num_classes
    added = hierarchy.num_nodes - count
    assert wide.classes[:count] == hierarchy.classes
    assert wide.names[wide.root :] == hierarchy.names[count:]
    edges = {(hierarchy.names[a], hierarchy.names[b]) for a, b in hierarchy.edges}
    edges |= {(hierarchy.names[v], wide.names[v]) for v in range(count, count + added)}
    assert {(wide.names[a], wide.names[b]) for a, b in wide.edges} == edges
    assert wide.names[count] == "none of these"
    wide.save(tmp_path / "saved.json")
    assert hj.load_hierarchy(tmp_path / "saved.json") == wide


def test_the_names_of_unknown_classes_are_new():
    taken = hj.Hierarchy.from_dict({"gull": ["some other gull", "mew"], "none of these": []})
    twice = taken.with_unknown().with_unknown()
    assert len(set(twice.names)) == twice.num_nodes


def test_without_unseen_classes_only_foreign_inputs_change():
    inputs = np.concatenate([NEW[:12], foreign_examples(11), 50 * NEW[:1]])
    probs, novelty = map(np.asarray, unknown_probabilities(fitted(), PROBS, inputs, WHOLE))
    plain.assert_close(probs[:12], np.pad(PROBS[:12], [(0, 0), (0, 9)]))
    plain.assert_close(probs[12:], np.eye(33)[[WHOLE.root] * 12])
    assert novelty[:12].max() < 0.5 < novelty[12:].min()

    mixed, same = unknown_probabilities(fitted(), PROBS, inputs, WHOLE, 0.2)
    plain.assert_close(mixed.sum(1), np.ones(24))
    plain.assert_close(same, novelty)


@pytest.mark.slow
@pytest.mark.parametrize("dag", [False, True])
def test_hiding_a_class_gives_what_a_model_without_it_would(dag):
    hierarchy = plain.random_hierarchy(2, dag=dag)
    model = fitted(hierarchy)._replace(closing=np.float32(0))  # Without the margin.
    examples = calibration_examples(model, PROBS, NEW, np.arange(24), hierarchy, 0.25)
    plain.assert_close(examples.weights, np.repeat([0.75, 0.25], 24))
    for label in range(24):
        others = np.where(np.arange(24) == label, 0, PROBS)
        counts = np.where(np.arange(24) == label, 0, model.centres.counts)
        lacking = model._replace(centres=model.centres._replace(counts=counts))
        others = others / others.sum(1, keepdims=True)
        expected = unknown_probabilities(lacking, others, NEW, hierarchy, 0.25)[0][label]
        plain.assert_close(examples.probs[24 + label], expected, 1e-4)
        left = [v for v in hierarchy.ancestors(label) if hierarchy.class_counts[v] > 1]
        assert examples.labels[24 + label] == left[0]
        emptied = [v for v in hierarchy.ancestors(label) if v not in left]
        assert not np.asarray(examples.probs)[24 + label, [label, *emptied]].any()


def test_a_class_without_examples_keeps_its_probability():
    kept = LABELS != 3
    model = fit_unknown(draw_examples(LABELS)[kept], LABELS[kept], WHOLE)
    probs, _ = unknown_probabilities(model, PROBS, NEW, WHOLE, 0.2)
    plain.assert_close(probs[:, 3], PROBS[:, 3])
    plain.assert_close(probs.sum(1), np.ones(24))


@pytest.mark.slow
def test_the_promise_holds_for_classes_that_were_really_withheld():
    # Classes are withheld at random, and each world has other means.
    kept = np.delete(np.arange(24), [0, 1, 9, 14, 15])
    hierarchy = hj.load_hierarchy(WHOLE, classes=NAMES[kept].tolist())
    train, held, test = np.arange(19 * 40) % 19, np.arange(19 * 30) % 19, LABELS
    is_new = ~np.isin(test, kept)
    families = np.array([hierarchy.index(f"family{k // 4}") for k in test])
    truth = np.where(is_new, families, np.searchsorted(kept, test))
    wrong, placed = {0.0: [], 0.2: []}, []
    for world in range(12):
        draw = functools.partial(draw_examples, world=world, noise=1.3)
        X, held_X, new_X = draw(kept[train]), draw(kept[held], seed=1), draw(test, seed=2)
        head = LogisticRegression(C=0.1, tol=1e-2).fit(X, train)
        model = fit_unknown(X, train, hierarchy)
        held_out = HeldOut(head.predict_proba(held_X), held, None, held_X)
        for unseen, shares in wrong.items():
            options, unknown = (
                AnswerOptions(accuracy=0.95),
                model._replace(unseen=np.float32(unseen)),
            )
            rule = AnswerRule.calibrated(hierarchy, options, held_out, unknown=unknown)
            nodes = np.asarray(rule(head.predict_proba(new_X), new_X).nodes)[:, 0]
            misses = hierarchy.lowest_common_ancestor(nodes, truth) != nodes
            shares.append(0.8 * misses[~is_new].mean() + 0.2 * misses[is_new].mean())
        placed.append(np.mean((nodes == truth)[is_new]))
    assert np.mean(wrong[0.2]) < 0.05 + 3 * np.std(wrong[0.2]) / np.sqrt(12) < 0.075
    assert np.mean(wrong[0.0]) > 0.15
    assert np.mean(placed) > 0.3


@pytest.mark.slow
def test_it_exports_with_a_symbolic_batch_and_works_with_x64():
    function = jax.jit(lambda p, x: unknown_probabilities(fitted(), p, x, WHOLE, 0.2))
    (batch,) = jax.export.symbolic_shape("batch")
    specs = (jax.ShapeDtypeStruct((batch, width), "float32") for width in (24, WIDTH))
    expected = function(PROBS, NEW)[0]
    plain.assert_close(jax.export.export(function)(*specs).call(PROBS, NEW)[0], expected)
    with jax.enable_x64():
        plain.assert_close(function(PROBS.astype(float), NEW.astype(float))[0], expected)


def test_the_model_does_not_grow_with_the_examples():
    def size(count):
        labels = np.arange(24 * count) % 24
        model = fit_unknown(draw_examples(labels), labels, WHOLE)
        return sum(x.nbytes for x in jax.tree.leaves(model))

    assert size(200) == size(1000) < 24 * 40 * WIDTH * 4


def test_the_default_share_is_that_of_examples_alone_in_their_class():
    labels = np.append(np.arange(200) % 20, [20, 21, 21, 22])
    groups = np.append(np.arange(200), [200, 201, 201, 202])
    assert fit_unknown(draw_examples(labels), labels, WHOLE, groups).unseen == np.float32(4 / 204)


def test_too_few_examples_give_no_model_and_odd_ones_a_finite_one():
    assert fit_unknown(NEW, np.arange(24), WHOLE) is None
    assert fit_unknown(NEW, np.zeros(24, int), WHOLE) is None
    assert fit_unknown(draw_examples(LABELS), LABELS, WHOLE, groups=LABELS) is None
    for embeddings in (np.ones((len(LABELS), WIDTH)), np.eye(24, WIDTH)[LABELS]):
        model = fit_unknown(embeddings, LABELS, WHOLE)
        probs, _ = unknown_probabilities(model, PROBS, embeddings[:24].astype("f"), WHOLE, 0.2)
        plain.assert_close(probs.sum(1), np.ones(24))


def test_bad_arguments_are_refused():
    with pytest.raises(hj.InputError, match="NaN"):
        fit_unknown(np.full((48, 3), np.nan), LABELS[:48], WHOLE)
    with pytest.raises(hj.InputError, match=r"embeddings \[N, 32\]"):
        unknown_probabilities(fitted(), PROBS, NEW[:, 1:], WHOLE)
    with pytest.raises(hj.InputError, match="from fit_unknown"):
        unknown_probabilities(None, PROBS, NEW, WHOLE)
    with pytest.raises(hj.InputError, match="unseen"):
        unknown_probabilities(fitted(), PROBS, NEW, WHOLE, 1.5)


@pytest.mark.parametrize(("count", "is_promised"), [(2, False), (3, False), (8, True)])
def test_a_few_known_classes_cannot_vouch_for_the_next_one(count, is_promised):
    # The next class is the hardest with a chance of 1 / (count + 1), and 0.2 / 4 is already 5%.
    hierarchy = hj.load_hierarchy(WHOLE, classes=NAMES[:count].tolist())
    labels = np.arange(400) % count
    X, held_X = (draw_examples(labels, seed=seed, noise=0.1) for seed in (0, 1))
    held_out = HeldOut(np.eye(count)[labels], labels, None, held_X)
    options, model = AnswerOptions(accuracy=0.95, unseen=0.2), fit_unknown(X, labels, hierarchy)
    refusal = pytest.warns(hj.InputWarning, match=f"{count} classes are too few")
    with contextlib.nullcontext() if is_promised else refusal:
        rule = AnswerRule.calibrated(hierarchy, options, held_out, unknown=model)
    assert (rule.threshold < 1) == is_promised
