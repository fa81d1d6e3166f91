"""A tiny detection data set of coloured rectangles, and detectors small enough to learn it."""

import json

import numpy as np
from PIL import Image

from hierjax.config.parsing import load_config
from hierjax.evaluation.detection.external import BoxOptions, compare_detectors

CLASSES = {
    "red": ("warm", (230, 30, 30)),
    "yellow": ("warm", (230, 220, 30)),
    "blue": ("cold", (30, 40, 230)),
    "cyan": ("cold", (30, 220, 230)),
}
WIDTH, HEIGHT = 64, 48


def scene(number):
    """An image and its two objects, each a name and `[x, y, w, h]`."""
    rng = np.random.default_rng(number)
    pixels = rng.integers(90, 130, (HEIGHT, WIDTH, 3), np.uint8)
    objects = []
    for half in range(2):
        name = list(CLASSES)[(number + half * (1 + number // 4)) % 4]
        w, h = rng.integers(14, 25, 2).tolist()
        x, y = half * 32 + int(rng.integers(1, 32 - w)), int(rng.integers(1, HEIGHT - h))
        pixels[y : y + h, x : x + w] = CLASSES[name][1]
        objects.append((name, [x, y, w, h]))
    return Image.fromarray(pixels), objects


def write_coco(file, image_folder, numbers):
    """Writes these scenes and their annotation file, and returns its contents."""
    ids = {name: 10 * (position + 1) for position, name in enumerate(CLASSES)}
    document = {
        "images": [],
        "annotations": [],
        "categories": [{"id": ids[n], "name": n, "supercategory": CLASSES[n][0]} for n in CLASSES],
    }
    image_folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        image, objects = scene(number)
        image.save(image_folder / f"{number}.png")
        size = {"width": WIDTH, "height": HEIGHT}
        document["images"].append({"id": number, "file_name": f"{number}.png", **size})
        for name, box in objects:
            record = {"image_id": number, "category_id": ids[name], "bbox": box}
            document["annotations"].append({"id": len(document["annotations"]) + 1, **record})
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(document))
    return document


def write_boxes(folder, *, train=8, val=5):
    """Writes a data set in COCO's layout, and returns the folder."""
    for split, numbers in (("train", range(train)), ("val", range(train, train + val))):
        write_coco(folder / "annotations" / f"instances_{split}.json", folder / split, numbers)
    return folder


def tiny_flags(detector, folder):
    """A bundled config's name and the flags that shrink it. `detector` is as in the config."""
    settings = {
        "data.path": folder,
        "data.short_sides": (40, 48),
        "data.eval_short_side": 48,
        "data.max_long_side": 64,
        "steps": 4,
        "batch_size": 4,
        "optimizer.warmup_steps": 2,
        "model.widths": (8, 16, 16),
        "model.pyramid": (3, 4),
        "model.pyramid_width": 16,
        "model.anchors.ratios": (1.0,),
        "model.regions.anchor_samples": 32,
        "model.regions.train_candidates": 24,
        "model.regions.eval_candidates": 24,
        "model.regions.proposals": 24,
        "model.regions.samples": 16,
        "model.regions.pool_size": 3,
        "model.regions.width": 64,
        "inference.max_candidates": 50,
        "inference.max_detections": 10,
    }
    name = {"retinanet": "small_detector", "faster_rcnn": "small_detector:faster_rcnn"}[detector]
    return name, [f"--config.{field}={value}" for field, value in settings.items()]


def tiny_config(detector, folder, *flags):
    """The config of a tiny "retinanet" or "faster_rcnn" on the data in `folder`."""
    name, shrink = tiny_flags(detector, folder)
    return load_config(name, [*shrink, *flags])


def detection_results(ground_truth, results, hierarchy=None):
    """`evaluate_detections` as reports take it."""
    return compare_detectors(ground_truth, [results], hierarchy, BoxOptions())[0]


def raw_problem(images, scores="softmax", seed=0):
    """Ground truth with six objects in each image, and a detector's boxes and probabilities.

    It confuses siblings, and some images are hard as a whole, so their mistakes come together.
    """
    rng, parents = np.random.default_rng(seed), ["pet", "pet", "car", "car"]
    names = zip(["cat", "dog", "van", "bus"], parents, strict=True)
    truth = {
        "images": [{"id": image, "width": 400, "height": 400} for image in range(images)],
        "categories": [
            {"id": i, "name": x, "supercategory": y} for i, (x, y) in enumerate(names, 1)
        ],
        "annotations": [],
    }
    outputs = []
    for image in range(images):
        labels, sides = rng.integers(4, size=6), rng.integers(20, 110, (6, 2))
        starts = 130 * np.stack(np.divmod(np.arange(6), 3), axis=1) + rng.integers(8, 16, (6, 2))
        for label, bbox in zip(labels.tolist(), np.c_[starts, sides].tolist(), strict=True):
            record = {"image_id": image, "category_id": label + 1, "bbox": bbox, "iscrowd": 0}
            number = len(truth["annotations"]) + 1
            truth["annotations"].append(record | {"id": number, "area": bbox[2] * bbox[3]})
        # Three boxes for each object, and two around nothing.
        boxes = np.c_[starts, starts + sides].repeat(3, axis=0) + rng.integers(-6, 7, (18, 4))
        boxes = np.r_[boxes, [[300, 10, 380, 90], [300, 200, 380, 290]]].astype(float)
        true = np.r_[labels, 0].repeat(3)[:20, None]
        logits = 2.0 * (true // 2 == np.arange(4) // 2) + 1.5 * (true == np.arange(4))
        noise = rng.normal(0, rng.choice([0.5, 1.8]), (7, 4)).repeat(3, axis=0)[:20]
        odds = np.exp(logits + noise + rng.normal(-2, 1.5, (20, 1)))
        probs = odds / (1 + (odds.sum(axis=1, keepdims=True) if scores == "softmax" else odds))
        outputs.append({"image_id": image, "boxes": boxes, "probs": probs.astype(np.float32)})
    return truth, outputs
