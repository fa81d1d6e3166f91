import re

import numpy as np
import pytest

import hierjax as hj
from hierjax.evaluation import compare
from hierjax.report.sentences import of_comparison, of_result
from tests.evaluation.samples import CLASSES, TREE, evaluate, sample

INTERVAL = re.compile(r"\([+-]?[\d.]+ to ")


def said(results):
    return " ".join(of_result(results))


def with_mistakes(count, total=300):
    """The mistakes are the least confident answers, and lie at several distances."""
    labels = np.arange(total) % 6
    answers = np.where(np.arange(total) < count, (labels + 1 + np.arange(total) % 4) % 6, labels)
    return evaluate(np.eye(6)[answers] * np.linspace(3, 9, total)[:, None], labels)


def test_without_mistakes_nothing_is_vague_or_wrong():
    assert said(with_mistakes(0)).startswith(
        "It gets 300 of 300 examples right. "
        "Asked to be right 95% of the time, it gives the exact class for 100.0%."
    )
    assert not re.search("group|mistake|wrong|no answer", said(with_mistakes(0)))


def test_three_mistakes_give_no_interval_and_no_pattern():
    results = with_mistakes(3)
    assert results.metrics["guarantee/vague"] == 0
    assert "It gets 297 of 300 examples right." in said(results)
    assert "the exact class for 99.0% and a wrong answer for 1.0%." in said(results)
    assert not INTERVAL.search(said(results))
    assert not re.search("group|mistake|costliest", said(results))
    assert "severity" not in " ".join(of_comparison(compare(results, with_mistakes(60)), results))


def test_a_model_that_is_always_wrong_claims_no_exact_answer():
    text = said(with_mistakes(300))
    assert "It gets 0 of 300 examples right" in text
    assert not re.search("exact|costliest|falls", text)


def test_flat_classes_have_no_groups_and_no_levels():
    text = said(evaluate(*sample(300), hj.Hierarchy.flat(CLASSES)))
    assert "no answer for" in text
    assert not re.search("group|level|hierarchy", text)


@pytest.mark.parametrize("count", [1, 5, 12])
def test_a_tiny_evaluation_gives_counts(count):
    logits, labels = sample(count)
    text = said(evaluate(logits, labels))
    assert text.startswith(f"It gets {np.sum(logits.argmax(1) == labels)} of {count} example")
    assert f"at least 38 unrelated examples, and this evaluation has {count}." in text
    assert not INTERVAL.search(text)


def test_the_gain_over_flat_classes_comes_with_its_cost():
    results = evaluate(*sample(6000))
    flat, tree = (
        {kind: f"{results.metrics[f'guarantee/{way}{kind}']:.1%}" for kind in ("root", "exact")}
        for way in ("flat/", "")
    )
    answers, labels = results.arrays["guarantee/node"], results.arrays["labels"]
    sizes = [
        len(TREE.classes_under(x))
        for x, y in zip(answers, labels, strict=True)
        if y in TREE.classes_under(x)
    ]
    median = np.median([size for size in sizes if 1 < size < 6])
    assert (
        f"“no answer” falls from {flat['root']} to {tree['root']}, and exact answers fall from "
        f"{flat['exact']} to {tree['exact']}; the groups in its answers have up to 4 classes "
        f"(“animal”), with a median of {median:g}."
    ) in said(results)


def test_a_gain_that_may_be_chance_is_not_quoted():
    results = evaluate(*sample(100))
    assert results.metrics["guarantee/root"] < results.metrics["guarantee/flat/root"]
    assert "“no answer” is not clearly rarer" in said(results)
    comparison = compare(results, evaluate(*sample(100, seed=1)))
    value, low, high = comparison.differences["top1_error"]
    assert low < 0 < high
    assert value != 0
    assert not re.search(r"\d", " ".join(of_comparison(comparison, results)))
