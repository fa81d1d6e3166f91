"""Batches for the published DETR, our results on them, and a tiny DETR to train."""

import json
import subprocess
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from PIL import Image
from sklearn.datasets import load_sample_image

import hierjax as hj
from hierjax import devices
from hierjax.io.detr import read_detr_spec
from hierjax.models.pretrained_weights import read_timm_file
from hierjax.models.weights import ModelDef
from hierjax.training import load_config
from hierjax.training.tasks.detection import DetectionTask
from tests.boxes import scene

PUBLISHED = "facebook/detr-resnet-50"
STORED = Path(__file__).with_name("detr_results.npz")
STORED_QUERIES = slice(None, None, 10)


def batch_of(images):
    """The images, padded, with three made-up objects in the first and one fewer in each next."""
    sizes = np.array([image.size for image in images], np.float32)
    pixels = np.full((len(images), *sizes.max(0)[::-1].astype(int), 3), 77, np.uint8)
    for slot, image in zip(pixels, images, strict=True):
        slot[: image.height, : image.width] = image
    corners = np.array([[0.1, 0.2, 0.4, 0.9], [0.5, 0.1, 0.9, 0.6], [0.3, 0.3, 0.7, 1.0]])
    labels = np.where(np.arange(3) + np.arange(len(images))[:, None] < 3, [[1, 18, 64]], -1)
    boxes = corners * np.tile(sizes, 2)[:, None] * (labels >= 0)[..., None]
    targets = {"boxes": boxes.astype(np.float32), "labels": labels, "crowd": labels < -1}
    return {"images": pixels, "sizes": sizes, **targets}


def small_batch():
    """Enlarged without interpolation, so that the pixels are the same everywhere."""
    images = [np.asarray(scene(number)[0]).repeat(3, 0).repeat(3, 1) for number in range(2)]
    return batch_of([Image.fromarray(images[0][:100]), Image.fromarray(images[1][:, :110])])


def photo_batch(*sizes):
    photos = (Image.fromarray(load_sample_image(x)) for x in ("china.jpg", "flower.jpg"))
    return batch_of([photo.resize(size) for photo, size in zip(photos, sizes, strict=False)])


def published_task(dtype):
    """With all the published classes in their order, and the flat cross-entropy."""
    hierarchy = hj.Hierarchy.flat(read_detr_spec(PUBLISHED).classes)
    config = load_config("detr", ["--config.loss.weighting=flat"])
    config.compute_dtype = dtype
    task = DetectionTask(config, hierarchy)
    return task, ModelDef(lambda rngs: task.create_model(rngs, pretrained=True))


def our_results(batch, dtype="float32"):
    """Under the names and in the units of `transformers`."""
    task, model_def = published_task(dtype)
    inputs = jax.tree.map(
        lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, (model_def.loaded, batch)
    )

    def compute(weights, batch):
        model = model_def.merge(weights)
        loss = devices.call_alone(lambda: task.loss(model, batch, None))
        return model(batch["images"], batch["sizes"])[:2], jax.tree.map(lambda x: x[0], loss)

    with jax.default_matmul_precision("highest"):
        (boxes, logits), (loss, terms) = jax.device_get(jax.jit(compute)(*inputs))
    low, high = np.split(boxes / np.tile(batch["sizes"], 2)[:, None], 2, axis=-1)
    return {
        "logits": logits,
        "boxes": np.concatenate([(low + high) / 2, high - low], axis=-1),
        "loss": loss,
        "loss_ce": terms["class_loss"],
        "loss_bbox": terms["box_loss"] / 5,
        "loss_giou": terms["giou_loss"] / 2,
    }


def their_results(peers, batch, folder):
    files = folder / "batch.npz", folder / "results.npz"
    np.savez(files[0], **batch)
    command = [Path(peers).resolve() / "bin/python", "-m", "tests.compare.detr_side", PUBLISHED]
    subprocess.run([*command, *files], cwd=Path(__file__).parents[2], check=True)
    return dict(np.load(files[1]))


def write_tiny_detr(folder, classes):
    """Random weights with the names and layouts that `transformers` saves."""
    width, rng, shapes = 16, np.random.default_rng(0), {}

    def layer(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    for part, kinds in (("encoder", ["self"]), ("decoder", ["self", "encoder"])):
        for name in (f"model.{part}.layers.{index}" for index in range(2)):
            for kind in kinds:
                layer(f"{name}.{kind}_attn_layer_norm", width)
                for projection in ("q", "k", "v", "out"):
                    layer(f"{name}.{kind}_attn.{projection}_proj", width, width)
            layer(f"{name}.fc1", 32, width), layer(f"{name}.fc2", width, 32)
            layer(f"{name}.final_layer_norm", width)
    for index, outputs in enumerate((width, width, 4)):
        layer(f"bbox_predictor.layers.{index}", outputs, width)
    layer("model.input_projection", width, 512, 1, 1), layer("model.decoder.layernorm", width)
    layer("class_labels_classifier", len(classes) + 1, width)
    tensors = {
        name: rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5
        if shape[1:]
        else np.full(shape, float(name.endswith("weight")))
        for name, shape in shapes.items()
    }
    tensors["model.query_position_embeddings.weight"] = rng.normal(size=(6, width))
    for name, tensor in read_timm_file("resnet18", "imagenet").items():
        if not name.startswith("fc."):
            tensors[f"model.backbone.conv_encoder.model.{name}"] = tensor
    config = {"model_type": "detr", "backbone": "resnet18", "d_model": width, "num_queries": 6}
    config |= {"activation_function": "relu", "position_embedding_type": "sine", "dilation": False}
    for part in ("encoder", "decoder"):
        config |= {f"{part}_layers": 2, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 32}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config | {"id2label": dict(enumerate(classes))}))
    arrays = {name: np.asarray(x, np.float32) for name, x in tensors.items()}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    return folder
