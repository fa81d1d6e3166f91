"""A run's whole model as one pure function of arrays, which is what an export holds."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from PIL import Image

from hierjax.data.features import FeatureExtractor
from hierjax.data.images import centre_crop, needed_size
from hierjax.data.text_features import TextExtractor
from hierjax.errors import InputError, listing
from hierjax.estimators import mlp
from hierjax.hcoc import HCOCClassifier
from hierjax.hcoc.combination import Inference
from hierjax.hcoc.dense import tree_probabilities
from hierjax.io.data_tables.column_numbers import DATES
from hierjax.io.data_tables.labelled_rows import Layout
from hierjax.models.text_encoder import Tokenizer, padded
from hierjax.settings.data import ImageDataSettings
from hierjax.training.predictors import Predictor
from hierjax.training.predictors.estimator import EstimatorPredictor
from hierjax.training.predictors.network import ClassifierPredictor
from hierjax.training.tasks.text import TextTask

_SAMPLES = 4
_MAX_ROUNDING = 1e-3  # Of a column's values in float32, as a share of their spread.


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a model takes.

    Attributes:
      specs: The name, type and shape of each array. The size of the batch is symbolic.
      samples: A few made-up inputs, as `predict` takes them.
      arrays: The same, as the function takes them.
      preprocessing: What a user needs to know to make such arrays.
      tokenizer: The text of a `tokenizer.json`, for a model of texts.
    """

    specs: dict[str, jax.ShapeDtypeStruct]
    samples: object
    arrays: tuple[np.ndarray, ...]
    preprocessing: dict[str, object]
    tokenizer: str = ""


Outputs = tuple[jax.Array, jax.Array | None]  # The probabilities, and any embeddings.
Forward = Callable[..., Outputs]


def forward_of(predictor: Predictor) -> tuple[Inputs, Forward]:
    """The inputs, and the function from their arrays to probabilities and any embeddings."""
    if isinstance(predictor, EstimatorPredictor):
        return _of_estimator(predictor)
    assert isinstance(predictor, ClassifierPredictor)
    return _of_network(predictor)


def _of_network(predictor: ClassifierPredictor) -> tuple[Inputs, Forward]:
    task = predictor.task

    def forward(inputs: jax.Array, mask: jax.Array | None = None) -> Outputs:
        if mask is not None:
            inputs = jnp.where(mask > 0, inputs, -1)
        if task.extractor is not None:
            inputs = _embedded(task.extractor, inputs)
        return task.probabilities_and_embeddings(predictor.model, inputs)

    if isinstance(task, TextTask):
        return _texts(task.tokenizer, task.hierarchy.classes), forward
    if task.signature.inputs is None:
        return _images(task.crops), forward
    if task.signature.inputs.keys() != {""}:
        raise InputError("An input of this run is several arrays, and an export takes one.")
    spec = task.signature.inputs[""]
    dtype = jax.dtypes.canonicalize_dtype(spec["dtype"])
    noise = np.random.default_rng(0).normal(size=(_SAMPLES, *spec["shape"]))
    if "feature_mean" in (weights := predictor.weights) and task.extractor is None:
        noise = weights["feature_mean"][None] + weights["feature_std"][None] * noise
    samples = np.asarray(noise if jnp.issubdtype(dtype, jnp.floating) else noise > 0, dtype)
    return _one_array("inputs", samples, samples, {}), forward


def _of_estimator(predictor: EstimatorPredictor) -> tuple[Inputs, Forward]:
    predictor.check_backbone()
    model, data = predictor.model, predictor.task.data

    def forward(inputs: jax.Array) -> Outputs:
        if data.extractor is not None:
            inputs = _embedded(data.extractor, inputs)
        features = _encoded(inputs, model._encoding.arrays)
        return _class_probabilities(model, features), features

    if data.extractor is not None:
        return _images(data.image_settings), forward
    return _rows(data.trained_layout, model._encoding.arrays), forward


def _embedded(extractor: FeatureExtractor | TextExtractor, inputs: jax.Array) -> jax.Array:
    # A NumPy array cannot be sliced to a symbolic length.
    return extractor.embed(jax.device_put(extractor.weights), inputs)


def _encoded(rows: jax.Array, arrays: dict[str, Any]) -> jax.Array:
    """What `Encoding` does in NumPy to columns of numbers."""
    gaps, scaling = jnp.isnan(rows), arrays["scaling"]
    centred = jnp.where(gaps, arrays["medians"][None], rows) - scaling["centre"][None]
    scaled = 2 * jnp.arcsinh((centred * scaling["inverse_spread"][None] / 2).clip(-1e30, 1e30))
    return jnp.concatenate([scaled, gaps[:, np.flatnonzero(arrays["flagged"])]], axis=1)


def _class_probabilities(model: Any, features: jax.Array) -> jax.Array:
    if isinstance(model, HCOCClassifier):
        inference = Inference(model.evaluation, model.competence, model.combination)
        probs = tree_probabilities(model.nodes_, features, inference)
        # Classes without any training weight are in no node, and take a column of zeros.
        columns = np.full(len(model.classes_), probs.shape[1])
        columns[model.nodes_[0].classes] = range(probs.shape[1])
        return jnp.pad(probs, ((0, 0), (0, 1)))[:, columns] / probs.sum(1, keepdims=True)
    members = [jax.nn.softmax(mlp.forward(layers, features)) for layers in model._networks]
    return jnp.stack(members).mean(0)


def _one_array(
    name: str, samples: object, array: np.ndarray, preprocessing: dict[str, object]
) -> Inputs:
    shape = *jax.export.symbolic_shape("batch"), *array.shape[1:]
    return Inputs(
        {name: jax.ShapeDtypeStruct(shape, array.dtype)}, samples, (array,), preprocessing
    )


def _images(settings: ImageDataSettings) -> Inputs:
    noise = np.random.default_rng(0).integers(0, 256, (_SAMPLES, 6, 8, 3), np.uint8)
    samples = [Image.fromarray(x).resize((64, 48), Image.Resampling.BICUBIC) for x in noise]
    crops = np.stack([centre_crop(image, settings) for image in samples])
    preprocessing = {
        "size": [settings.image_size] * 2,
        "draft_size": [needed_size(settings, training=False)] * 2,
        "stretch": settings.stretch,
        "crop": settings.eval_crop,
        "white_level": settings.white_level or None,
    }
    return _one_array("images", samples, crops, preprocessing)


def _texts(tokenizer: Tokenizer, classes: tuple[str, ...]) -> Inputs:
    samples = [" ".join(classes[start : 2 * start + 1]) or "?" for start in range(_SAMPLES)]
    tokens, limit = tokenizer(samples), tokenizer.spec.max_length
    ids = padded(tokens, max(map(len, tokens))).astype(np.int64)
    shape = jax.export.symbolic_shape("batch, tokens", constraints=[f"tokens <= {limit}"])
    specs = dict.fromkeys(("input_ids", "attention_mask"), jax.ShapeDtypeStruct(shape, np.int64))
    arrays = np.maximum(ids, 0), (ids >= 0).astype(np.int64)
    padding = {
        "strategy": "BatchLongest",
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    }
    document = json.dumps(json.loads(tokenizer.json) | {"padding": padding})
    return Inputs(specs, samples, arrays, {"max_tokens": limit}, document)


def _rows(layout: Layout, encoding: dict[str, Any]) -> Inputs:
    others = [x for x, kind in layout.stated.items() if x in layout.kinds or kind in DATES]
    if others or "scaling" not in encoding:
        what = f"categories, text or dates in {listing(others)}" if others else "sparse rows"
        raise InputError(
            f"An export takes dense rows of numbers, and this run has {what}. Its model/ folder "
            "stands alone, and opens with the estimator's `load`."
        )
    centre, inverse_spread = (encoding["scaling"][x] for x in ("centre", "inverse_spread"))
    rounding = np.abs(centre) * inverse_spread * np.finfo(np.float32).eps
    if rounding.max() > _MAX_ROUNDING:
        raise InputError(
            f"An export takes float32, which cannot tell the values of the column "
            f"{layout.columns[rounding.argmax()]!r} apart. Subtract "
            f"{centre[rounding.argmax()]:.10g} from them, and train again."
        )
    noise = np.random.default_rng(0).normal(size=(_SAMPLES, len(centre)))
    samples = centre + noise / np.where(inverse_spread > 0, inverse_spread, 1)
    samples[0, ::2] = np.nan
    rows = samples.astype(np.float32)
    return _one_array("rows", rows, rows, {"columns": layout.columns})
