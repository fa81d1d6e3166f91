"""A run's answers as one file, in ONNX or StableHLO, which is checked before it is written."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.export
import numpy as np

from hierjax import devices
from hierjax.answering import AnswerOptions, AnswerRule, Decoded, HeldOut
from hierjax.data.new_inputs import NewInputs
from hierjax.errors import InputError, check_choice
from hierjax.io.documents import write_json
from hierjax.paths import PathLike, write_bytes, write_text
from hierjax.settings.parts import is_from_custom_code
from hierjax.storage.formats import EXPORT
from hierjax.training.answers import Decision
from hierjax.training.export import lines_of
from hierjax.training.forward import forward_of
from hierjax.training.run import Run

Arrays = dict[str, Any]
Specs = Mapping[str, jax.ShapeDtypeStruct]

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_RELATIVE_TOLERANCE = 0.02
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-4, 0.1
_HELD_OUT_ROWS = 1000


class Program(NamedTuple):
    """A file's content, and the function that loading that content gives."""

    content: bytes
    call: Callable[..., Arrays]


def export_answers(run: Run, output: PathLike, format: str = "onnx", **options: Any) -> list[str]:
    """Writes the model with its calibrated rule, and gives the files' names.

    Args:
      run: As `load_run` gives it.
      output: A new folder, or an earlier export.
      format: "onnx" or "stablehlo".
      **options: Those of `run.predict` that choose the node, such as `accuracy`.
    """
    check_choice(format, _FORMATS, "format")
    EXPORT.check_writable(output, "--output")
    if run.kind in ("detection", "multilabel", "segmentation"):
        raise InputError(
            f"A {run.kind} run has several answers for an input, and this format holds one. "
            "Its weights are exported with --format safetensors."
        )
    if format == "onnx" and options.get("max_nodes", 1) != 1:
        raise InputError("Answers of several nodes need --format stablehlo.")
    texts = {"nodes.txt": lines_of(run.hierarchy.names)}
    texts["classes.txt"] = lines_of(run.hierarchy.classes)
    inputs, forward = forward_of(run.predictor)
    rule = run.answer_rule(**options)

    program = _converted(format, lambda *x: rule(*forward(*x)), inputs.specs)
    is_half = getattr(run.config, "compute_dtype", "float32") != "float32"
    tolerance = _HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE
    expected = _predicted(run, rule, inputs.samples)
    for rows in (slice(None), slice(1)):
        found = program.call(*(array[rows] for array in inputs.arrays))
        _check(found, {name: x[rows] for name, x in expected.items()}, rule.threshold, tolerance)
    if options.get("accuracy") is not None:
        _check_rule(rule, run.held_out(), format)

    description = {**EXPORT.header, "task": run.config.task, "step": run.step}
    description |= {"model": f"model.{format}", "inputs": [*inputs.specs], "outputs": sorted(found)}
    options["temperature"] = rule.temperature  # It may have been "fit".
    chosen = AnswerOptions(**options)
    description["answers"] = vars(chosen) | {"threshold": rule.threshold}
    texts |= {"tokenizer.json": inputs.tokenizer} if inputs.tokenizer else {}
    with EXPORT.writing(output, "--output") as folder:
        write_bytes(folder / f"model.{format}", program.content)
        for name, text in texts.items():
            write_text(folder / name, text)
        run.hierarchy.save(folder / "hierarchy.json")
        write_json(folder / "preprocessing.json", inputs.preprocessing)
        write_json(folder / "config.json", description)
        return sorted(path.name for path in folder.iterdir())


def _outputs(decoded: Decoded) -> Arrays:
    outputs = {"probabilities": decoded.probabilities, "node": decoded.nodes[:, 0]}
    outputs["node_probability"] = decoded.node_probabilities[:, 0]
    if decoded.novelty is not None:
        outputs |= {"novelty": decoded.novelty, "is_unknown": decoded.is_unknown[:, 0]}
    return outputs | ({"nodes": decoded.nodes} if decoded.nodes.shape[1] > 1 else {})


def _predicted(run: Run, rule: AnswerRule, samples: object) -> Arrays:
    """The outputs that `Run.predict` gives for the same inputs, to compare the export with."""
    answers = [*itertools.chain(*run.predictor.answers(NewInputs(samples), Decision(rule)))]
    fields = ["node_probability", *([] if rule.unknown is None else ["novelty", "is_unknown"])]
    return {
        "probabilities": rule.adjusted(run.probabilities(samples)),
        "node": np.array([rule.hierarchy.names.index(answer.node) for answer in answers]),
        **{field: np.array([getattr(answer, field) for answer in answers]) for field in fields},
    }


def _converted(format: str, function: Callable[..., Decoded], specs: Specs) -> Program:
    try:
        with devices.full_precision():
            return _FORMATS[format](lambda *arrays: _outputs(function(*arrays)), specs)
    except Exception as error:
        if not is_from_custom_code(error):
            raise
        raise InputError(
            "An export takes a batch of any size, and the run's own code fails on one: "
            f"{error}. Write x.shape[0] for len(x), and no Python loop or test on that size."
        ) from None


def _as_onnx(function: Callable[..., Arrays], specs: Specs) -> Program:
    try:
        import onnxruntime

        from hierjax.storage.onnx.translation import to_onnx
    except ModuleNotFoundError as error:
        raise InputError(f'{error}. ONNX is an extra: pip install "hierjax[onnx]"') from None
    content = to_onnx(function, specs)
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no base class of their own.
        raise InputError(
            f"ONNX Runtime refuses the model: {error} Use --format stablehlo."
        ) from None
    names = [output.name for output in session.get_outputs()]

    def call(*arrays: np.ndarray) -> Arrays:
        return dict(
            zip(names, session.run(names, dict(zip(specs, arrays, strict=True))), strict=True)
        )

    return Program(content, call)


def _as_stablehlo(function: Callable[..., Arrays], specs: Specs) -> Program:
    content = jax.export.export(jax.jit(function), platforms=_PLATFORMS)(
        *specs.values()
    ).serialize()
    return Program(bytes(content), jax.export.deserialize(content).call)


_FORMATS = {"onnx": _as_onnx, "stablehlo": _as_stablehlo}


def _check_rule(rule: AnswerRule, held_out: HeldOut, format: str) -> None:
    """Made-up inputs mostly get the root, so the rule is also tried on real outputs."""
    arrays = {"probs": held_out.probs, "embeddings": held_out.embeddings}
    some = {k: x[:_HELD_OUT_ROWS].astype(np.float32) for k, x in arrays.items() if x is not None}
    batch = jax.export.symbolic_shape("batch")
    specs = {k: jax.ShapeDtypeStruct((*batch, x.shape[1]), x.dtype) for k, x in some.items()}
    program = _converted(format, rule, specs)
    _check(program.call(*some.values()), _outputs(rule(*some.values())), rule.threshold, _TOLERANCE)


def _check(found: Arrays, expected: Arrays, threshold: float, tolerance: float) -> None:
    """Refuses outputs that differ by more than rounding, which can move a node at the threshold."""
    found, expected = jax.device_get((found, expected))
    margins = [np.abs(x["node_probability"] - threshold) for x in (found, expected)]
    is_moved = (found["node"] != expected["node"]) & (np.minimum(*margins) < tolerance)
    for name, values in expected.items():
        share = _RELATIVE_TOLERANCE if values.dtype.kind == "f" else 0
        rows = slice(None) if name == "probabilities" else ~is_moved
        if not np.allclose(found[name][rows], values[rows], share, tolerance):
            raise InputError(
                f"The exported model differs from the run in its output {name!r}, so nothing was "
                "written. Another --format may work."
            )
