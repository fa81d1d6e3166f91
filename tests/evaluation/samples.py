"""A small ragged tree with scores on it, and its metrics worked out by plain definitions."""

import numpy as np
from scipy.special import softmax

from hierjax import Hierarchy
from hierjax.evaluation import ClassificationEvaluator

LINEAGES = {
    "owl": ["animal", "bird", "owl"],
    "oak": ["plant", "oak"],
    "cod": ["animal", "fish", "cod"],
    "crow": ["animal", "bird", "crow"],
    "sea bass": ["animal", "fish", "sea bass"],
    "fern": ["plant", "fern"],
}
CLASSES = list(LINEAGES)
TREE = Hierarchy.from_paths(LINEAGES.values(), classes=CLASSES)
# The groups at levels 0, 1 and 2, where a shallow class stands in for its missing ancestors.
GROUPS = [[(path + path[-1:])[2 - level] for path in LINEAGES.values()] for level in range(3)]
DISTANCES = sum(
    np.not_equal.outer(np.array(names), np.array(names)).astype(int) for names in GROUPS
)
# The classes under the lowest common ancestor: those whose lineage starts as the pair's do.
LCA_SIZES = np.array(
    [
        [
            sum(path[: len(shared)] == shared for path in LINEAGES.values())
            for shared in ([node for node in a if node in b] for b in LINEAGES.values())
        ]
        for a in LINEAGES.values()
    ]
)


def sample(count=60, *, seed=0, skill=1.5):
    """Logits and labels. The labels are the same for every seed."""
    labels = np.random.default_rng(99).integers(0, len(CLASSES), count)
    noise = np.random.default_rng(seed).normal(size=(count, len(CLASSES)))
    return (noise + skill * np.eye(len(CLASSES))[labels]).astype(np.float32), labels


def evaluate(logits, labels, hierarchy=TREE, **options):
    evaluator = ClassificationEvaluator(hierarchy, **options)
    evaluator.add(np.arange(len(labels)), {"logits": logits, "labels": labels})
    return evaluator.result()


def plain_metrics(logits, labels):
    probs = softmax(logits.astype(np.float64), axis=1)
    metrics = {}
    for prefix, merit in [("", probs), ("expected_distance/", -probs @ DISTANCES)]:
        distances = DISTANCES[labels[:, None], np.argsort(-merit, axis=1)]
        metrics[f"{prefix}top1_error"] = np.mean(distances[:, 0] > 0)
        metrics[f"{prefix}mistake_severity"] = distances[distances[:, 0] > 0, 0].mean()
        sizes = LCA_SIZES[labels, merit.argmax(axis=1)]
        metrics[f"{prefix}lca_distance"] = np.log2(sizes[distances[:, 0] > 0]).mean()
        metrics |= {f"{prefix}distance@{k}": distances[:, :k].mean() for k in (1, 5)}
    for level, names in enumerate(map(np.array, GROUPS)):
        best = (probs @ np.equal.outer(names, names)).argmax(axis=1)
        metrics[f"level{level}/accuracy"] = np.mean(names[best] == names[labels])
    return metrics


def boxes(*, jitter=3.0, names=("owl", "crow", "cod")):
    """COCO ground truth for 12 images, a crowd among it, and a detector's results."""
    random = np.random.default_rng(0)
    categories = [
        {"id": i, "name": name, "supercategory": "fish" if i == 3 else "bird"}
        for i, name in enumerate(names, start=1)
    ]
    annotations, results = [], []
    for number in range(60):
        box = np.array([*random.uniform(20, 100, 2), *random.uniform(35, 70, 2)])
        where = {"image_id": number % 12, "category_id": int(random.integers(1, 4))}
        annotations.append(
            {"id": number + 1, "bbox": box.tolist(), "iscrowd": int(number == 5), **where}
        )
        for category in (where["category_id"], int(random.integers(1, 4))):
            guess = {
                "bbox": (box + jitter * random.normal(size=4)).tolist(),
                "score": random.random(),
            }
            results.append(where | guess | {"category_id": category})
    images = [{"id": i, "width": 200, "height": 200} for i in range(12)]
    return {"images": images, "annotations": annotations, "categories": categories}, results
