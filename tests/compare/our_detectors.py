"""Our side of the comparison with Detectron2, under the same names, and how far the two differ."""

import contextlib
import json
import shutil
import types
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
from PIL import Image

import hierjax as hj
from hierjax import devices
from hierjax.data.batches import BatchRequest
from hierjax.detection.anchors import sample_matches
from hierjax.models.detection import detectron2, faster_rcnn, targets
from hierjax.models.weights import ModelDef
from hierjax.training import load_config, load_pretrained
from hierjax.training.preemption import StopRequest
from hierjax.training.tasks.detection import DetectionTask
from hierjax.training.train_step import create_train_state, make_train_step
from tests.compare import detector_case as case

# The largest difference in an array, as a share of its largest value. Derivatives go by the norm
# of the difference: in float32 a ReLU may switch, and each moves one channel by up to 1e-3.
TOLERANCES = {
    "pixels": 0,
    "boxes": 0,
    "anchors": 0,
    "matching": 0,
    "pyramid": 1e-4,
    "heads": 1e-4,
    "proposals": 1e-4,
    "losses": 1e-4,
    "detections": 1e-4,
    "gradients": 1e-3,
    "momentum": 1e-2,  # After three steps, Detectron2 without oneDNN is 1e-3 from itself with it.
    "updates": 1e-3,
    "schedule": 1.001e-3,  # Our warm-up is one step in a thousand ahead.
}
# The gradients are those of the first step. The optimisers' updates then differ by 2e-8.
FLOAT64_TOLERANCES = TOLERANCES | dict.fromkeys(("losses", "momentum", "updates"), 1e-6)
FLOAT64_TOLERANCES["gradients"] = 1e-12


def write_data(folder, coco=None):
    """Two images of unlike shape, with small objects and a crowd, and one without objects."""
    folder.mkdir(parents=True)
    if coco:
        whole = json.loads((coco / "annotations/instances_train2017.json").read_text())
        crowded = {box["image_id"] for box in whole["annotations"] if box["iscrowd"]}
        wide = [x for x in whole["images"] if x["id"] in crowded and x["width"] > x["height"]]
        images = [wide[0], next(x for x in wide if x["height"] < wide[0]["height"] - 10)]
        for image in images:
            shutil.copy(coco / "train2017" / image["file_name"], folder)
        boxes = [b for x in images for b in whole["annotations"] if b["image_id"] == x["id"]]
        for box in boxes:  # Exact in float32, or its rounding would decide among equal anchors.
            box["bbox"] = (np.floor(4 * np.array(box["bbox"])) / 4).tolist()
        categories = whole["categories"]
    else:
        rng, images, boxes = np.random.default_rng(0), [], []
        for index, (width, height) in enumerate([(320, 240), (320, 180)]):
            blocks = rng.integers(256, size=(height // 10, width // 10, 3), dtype=np.uint8)
            Image.fromarray(blocks.repeat(10, 0).repeat(10, 1)).save(folder / f"{index}.png")
            image = {"id": index + 1, "file_name": f"{index}.png", "width": width, "height": height}
            images.append(image)
            for side in (12, 25, 60, 110, 150, 140):
                size = rng.integers(2 * side, 4 * side, 2) / 4
                corner = rng.integers(4 * ([width, height] - size)) / 4
                box = {"bbox": [*corner, *size], "iscrowd": int(side == 140), "id": len(boxes) + 1}
                boxes.append(
                    box | {"image_id": index + 1, "category_id": int(rng.integers(80)) + 1}
                )
        names = hj.load_hierarchy("coco").classes
        categories = [{"id": index + 1, "name": name} for index, name in enumerate(names)]
    empty = images[0] | {"id": 10**7, "file_name": "empty.png"}
    plain = Image.new("RGB", (empty["width"], empty["height"]), "olive")
    # On a large plain image many boxes would tie, and rounding would choose among them.
    picture = Image.open(folder / images[0]["file_name"]).rotate(180) if coco else plain
    picture.save(folder / "empty.png")
    # The categories are reversed, so that only their names can match them to the weights.
    document = {"images": [*images, empty], "annotations": boxes, "categories": categories[::-1]}
    document["images"].sort(key=lambda image: image["id"])
    (folder / "boxes.json").write_text(json.dumps(document))


def flags(folder, size, weights="model"):
    size = case.SIZES[size]
    settings = {
        "model.weights": folder / f"{weights}.safetensors",
        "model.weights_format": "detectron2",
        "model.frozen_stages": size["frozen"],
        "model.regions.proposals": size["proposals"],
        "model.regions.samples": size["samples"],
        "data.path": folder / "data",
        "data.eval_split": "train",
        "data.short_sides": (size["short"],),
        "data.eval_short_side": size["short"],
        "data.max_long_side": size["long"],
        "data.flip": False,
        "data.shapes": 1,
        "inference.levels": 1,
        "batch_size": 3,
    }
    return [f"--config.{name}={value}" for name, value in settings.items()]


def create_task(folder, detector, size, weights="model"):
    return DetectionTask(load_config(f"{detector}_coco:r50_1x_flat", flags(folder, size, weights)))


@contextlib.contextmanager
def in_float64():
    """The package's own code, with float64 wherever it says float32. Only anchors are rounded."""
    single, grid_anchors = jnp.float32, targets.grid_anchors

    def anchors(*arguments, **options):
        with mock.patch.object(jnp, "float32", single):
            return grid_anchors(*arguments, **options).astype(jnp.float64)

    numpy = types.SimpleNamespace(**vars(np) | {"float32": np.float64})
    with (
        jax.enable_x64(True),
        mock.patch.object(jnp, "float32", jnp.float64),
        mock.patch.object(detectron2, "np", numpy),
        mock.patch.object(targets, "grid_anchors", anchors),
    ):
        yield


def training_precision(size):
    return in_float64() if size in case.IN_FLOAT64 else contextlib.nullcontext()


def stages(task, weights, batch, proposals):
    """The region head is run on Detectron2's `proposals`, as rounding may reorder ours."""
    config = task.config

    def compute(weights, batch):
        model = model_def.merge(weights)
        maps = model.features(batch["images"], batch["sizes"])
        found = {f"pyramid/{index}": x for index, x in enumerate(maps)}
        logits, deltas = model.score_anchors(maps)
        rules = config.model.anchors
        anchors, sections = targets.pyramid_anchors(maps, model.pyramid.strides, rules)
        found |= {"heads/deltas": deltas, "anchors/all": anchors}
        found["heads/logits"] = logits[..., None] if proposals else logits[..., order]
        for index, size in enumerate(batch["sizes"]):
            objects = jax.tree.map(lambda x, index=index: x[index], targets.Objects.of(batch))
            usable = targets.usable_anchors(anchors, size, config.data.padding)
            matched, positive, negative = targets.match_objects(anchors, usable, objects, rules)
            found[f"matching/{index}"] = positive * (matched + 2) + negative - 2
            if proposals:
                count = config.model.regions.eval_candidates
                given = anchors, sections, count, logits[index], deltas[index], size
                found[f"proposals/{index}"] = model._propose(*given)[0]
        if proposals:
            logits, deltas = model.score_regions(maps, np.stack(proposals))
            found["heads/region_logits"] = logits[..., [*order, 80]].reshape(-1, 81)
            found["heads/region_deltas"] = deltas[:, :, order].reshape(-1, 320)
        return found

    model_def = ModelDef(task.create_model)
    order = [task.hierarchy.index(name) for name in hj.load_hierarchy("coco").classes]
    found = jax.device_get(jax.jit(compute)(weights, batch))
    for index, (width, height) in enumerate(batch["sizes"].astype(int)):
        found[f"pixels/{index}"] = batch["images"][index, :height, :width]
        found[f"boxes/{index}"] = batch["boxes"][index][batch["labels"][index] >= 0]
    return found


def training(task, weights, batch, steps):
    """Steps of the trainer's own update, with an optimiser that also keeps the gradients."""
    config, model_def, last = task.config, ModelDef(task.create_model), {}
    optimizer = config.optimizer(config.steps)
    state = optimizer.init(np.zeros(()))
    found = {"schedule/rates": [_rate(optimizer, state, step) for step in case.SCHEDULE_AT]}
    config.optimizer.learning_rate, config.optimizer.warmup_steps = case.LEARNING_RATE, 0
    keep = optax.GradientTransformation(optax.tree.zeros_like, lambda grads, *_: (grads, grads))
    sgd, match_objects = config.optimizer(config.steps), targets.match_objects
    config.optimizer = lambda steps: optax.chain(keep, sgd)

    def recording(boxes, usable, objects, anchors):
        last["draw"] = (
            case.anchor_priorities(len(boxes)) if anchors else case.region_priorities(boxes)
        )
        return match_objects(boxes, usable, objects, anchors)

    def sample(*arguments):
        with mock.patch("jax.random.uniform", return_value=last["draw"]):
            return sample_matches.__wrapped__(*arguments)

    update = make_train_step(task, model_def, config)
    state = devices.replicate(jax.device_get(create_train_state(model_def, weights, config)))
    batch = devices.shard(batch | {"position": np.arange(2, dtype=np.int32)})
    with (
        mock.patch.object(targets, "match_objects", recording),
        mock.patch.object(faster_rcnn, "sample_matches", sample),
    ):
        for step in range(steps):
            state, metrics = update(state, batch, StopRequest().flag)
            ((names, values),) = devices.unreplicate(metrics).items()
            losses = zip(names, values, strict=True)
            found |= {f"losses/{step}/{name}": x for name, x in losses if name.endswith("_loss")}
            if not step:
                found |= named("gradients", devices.unreplicate(state.optimizer[0]))
    state = devices.unreplicate(state)
    found |= named("momentum", state.optimizer[1]["moments"].trace)
    return found | updates(state.params, weights)


def named(kind, arrays):
    return {f"{kind}/{name}": x for name, x in arrays.items()}


def updates(trained, start):
    """In one array, since some layers move by less than float32 can show."""
    moves = [np.ravel(trained[name] - start[name]) for name in sorted(trained)]
    return {"updates/all": np.concatenate(moves)}


def _rate(optimizer, state, step):
    at_step = jax.tree.map(lambda x: x + step if x.dtype == np.int32 else x, state)
    return -optimizer.update(np.ones(()), at_step, np.zeros(()))[0]


def detections(task, folder):
    """What `hierjax eval` writes, as rows of a class in Detectron2's order, a score and a box."""
    load_pretrained(task.config).evaluate().save(folder / "evaluation")
    rows = json.loads((folder / "evaluation/detections/level0_results.json").read_text())
    truth = json.loads((folder / "data/train/boxes.json").read_text())
    ids = sorted(category["id"] for category in truth["categories"])
    found = {}
    for index, image in enumerate(truth["images"]):
        own = [x for x in rows if x["image_id"] == image["id"]]
        table = np.array([[ids.index(x["category_id"]), x["score"], *x["bbox"]] for x in own])
        table = table.reshape(-1, 6)
        table[:, 4:] += table[:, 2:4]
        found[f"detections/{index}"] = table
    return found


def outputs(folder, detector, size, theirs):
    task = create_task(folder, detector, size)
    weights = ModelDef(task.create_model).zeros() | task.starting_weights()[0]
    batch = task.data.train.load(BatchRequest(np.arange(len(task.data.train))))
    proposals = [theirs[name] for name in sorted(theirs) if name.startswith("proposals/")]
    found = stages(task, weights, batch, proposals) | detections(task, folder)
    with training_precision(size):
        if size in case.IN_FLOAT64:
            object.__setattr__(task.config, "compute_dtype", "float64")  # No setting offers it.
            weights, batch = jax.tree.map(_widened, (weights | task.starting_weights()[0], batch))
        return found | training(task, weights, batch, case.SIZES[size]["steps"])


def _widened(array):
    return np.asarray(array, float) if array.dtype == np.float32 else array


def thinned(arrays):
    """At most about 200 values of each large array, spread over all of it."""
    whole = ("matching", "proposals", "detections")
    return {
        name: x if name.startswith(whole) else np.ravel(x)[:: np.size(x) // 199 + 1 | 1]
        for name, x in arrays.items()
    }


def differences(ours, theirs):
    """The largest relative difference of each kind of array."""
    assert ours.keys() == theirs.keys()
    largest = {}
    for name, expected in theirs.items():
        kind, found = name.partition("/")[0], np.asarray(ours[name], float)
        expected = np.asarray(expected, float)
        assert found.shape == expected.shape, name
        if not expected.size:
            continue
        scale = np.abs(expected).max(axis=0 if kind == "detections" else None)
        scale = expected if kind == "schedule" else np.where(scale > 0, scale, 1)
        if kind in ("proposals", "detections"):  # Rounding may swap two of nearly one score.
            pairs = (np.abs(found[:, None] - expected[None]) / scale).max(axis=2)
            error = max(pairs.min(axis=0).max(), pairs.min(axis=1).max())
        elif kind in ("gradients", "momentum", "updates"):
            error = np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1)
        else:
            error = (np.abs(found - expected) / scale).max()
        largest[kind] = np.maximum(largest.get(kind, 0), error)
    return largest


def too_large(largest, size="small"):
    tolerances = FLOAT64_TOLERANCES if size in case.IN_FLOAT64 else TOLERANCES
    return {kind: error for kind, error in largest.items() if not error <= tolerances[kind]}
