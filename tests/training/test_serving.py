"""An export, run without JAX, answers as `predict` does."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.export
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tokenizers
from flax import nnx
from PIL import Image

from hierjax import InputError
from hierjax.cli import main
from hierjax.config.text import TextConfig
from hierjax.storage.onnx import operators
from hierjax.training import load_config, load_run, train
from hierjax.training.export import export_run
from hierjax.training.serving import export_answers
from tests.models.encoder_cases import TEXTS
from tests.models.test_text_encoder import STORED as ENCODERS
from tests.models.test_vit import STORED as TRANSFORMERS
from tests.photos import TAXONOMY, scene, tiny_classifier
from tests.release import examples
from tests.vectors import NAMES, tiny_head, write_vectors

MANUAL = (Path(__file__).parents[2] / "docs/serving.md").read_text()
PHOTO_EXAMPLE, TEXT_EXAMPLE, JAX_EXAMPLE = re.findall(r"```py\n(.*?)```", MANUAL, re.DOTALL)


def trained(config, folder):
    train(config, folder, report=False)
    return load_run(folder)


def served(folder, *arrays):
    """Every output of the exported file, with the nodes by name."""
    if (folder / "model.onnx").exists():
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        inputs = {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)}
        found = {x.name: session.run([x.name], inputs)[0] for x in session.get_outputs()}
    else:
        content = bytearray((folder / "model.stablehlo").read_bytes())
        found = jax.device_get(jax.export.deserialize(content).call(*arrays))
    nodes = np.array((folder / "nodes.txt").read_text().splitlines())
    return found | {"node": nodes[found["node"]].tolist()}


def assert_same(found, answers):
    assert found["node"] == [answer.node for answer in answers]
    expected = {"node_probability": [answer.node_probability for answer in answers]}
    if answers[0].novelty is not None:
        expected["novelty"] = [answer.novelty for answer in answers]
        assert found["is_unknown"].tolist() == [answer.is_unknown for answer in answers]
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-4)
    best = [answer.probability for answer in answers]
    np.testing.assert_allclose(found["probabilities"].max(1), best, atol=1e-4)


def without_jax(code, folder):
    blocked = "import sys; sys.modules.update(jax=None, hierjax=None, onnx=None)\n"
    done = subprocess.run([sys.executable, "-c", blocked + code], cwd=folder, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return done.stdout.decode().splitlines()


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """A run on embeddings with rare pines, and some inputs of which the last are foreign."""
    root = tmp_path_factory.mktemp("head")
    for seed, split in enumerate(("train", "val")):
        write_vectors(root / f"{split}.npz", NAMES.repeat([90, 90, 90, 30]), seed=seed, noise=0.3)
    (root / "taxonomy.csv").write_text(TAXONOMY)
    inputs = np.load(root / "val.npz")["features"]
    foreign = -3 + np.random.default_rng(0).normal(size=(20, 6))
    return trained(tiny_head(root), root / "run"), np.float32([*inputs, *foreign]), root


def test_every_option_of_predict_is_in_the_file(head, tmp_path):
    options = {"accuracy": 0.9, "unseen": 0.2, "balanced": True, "temperature": 2}
    options["only"] = {"bird", "pine"}
    run, inputs, _ = head
    export_answers(run, tmp_path, **options)
    answers, found = run.predict(inputs, **options), served(tmp_path, inputs)
    assert_same(found, answers)
    assert len({answer.node for answer in answers}) >= 4
    assert found["node"][-1] == run.hierarchy.names[run.hierarchy.root]
    assert found["is_unknown"][-1]
    assert_same(served(tmp_path, inputs[:1]), answers[:1])


@pytest.mark.slow
def test_the_command_replaces_an_export_of_another_format(head, tmp_path, monkeypatch, capsys):
    run, inputs, root = head
    monkeypatch.chdir(tmp_path)
    Path("only.txt").write_text("Crow\nwoody\n")
    Path("new.csv").write_text(TAXONOMY.replace("tree", "woody"))
    command = ["export", f"--workdir={root}/run", "--output=vectors-model"]
    flags = ["--accuracy=0.9", "--only=only.txt", "--hierarchy=new.csv"]
    assert main([*command, "--format=onnx", "--max-nodes=2", *flags]) == 2
    assert "need --format stablehlo" in capsys.readouterr().err
    for flag in flags:
        assert main([*command, flag]) == 2
        assert "Add --format onnx" in capsys.readouterr().err
    assert main(command) == main([*command, "--format=stablehlo", "--max-nodes=2", *flags]) == 0
    assert [path.name for path in tmp_path.glob("*/model.*")] == ["model.stablehlo"]
    answers = run.revised("new.csv").predict(
        inputs, accuracy=0.9, only=["crow", "woody"], max_nodes=2
    )
    assert_same(found := served(tmp_path / "vectors-model", inputs), answers)
    nodes = Path("vectors-model/nodes.txt").read_text().split()
    sets = [[nodes[x] for x in row if x >= 0] for row in found["nodes"]]
    assert sets == [[node.name for node in answer.nodes] for answer in answers]
    np.save("embeddings.npy", inputs)
    exec(JAX_EXAMPLE)


@pytest.mark.slow
@pytest.mark.parametrize(("primitive", "wrong"), [("exp", "Softplus"), ("gt", "Less")])
def test_a_wrong_translation_is_never_written(head, tmp_path, monkeypatch, primitive, wrong):
    monkeypatch.setitem(operators.OPERATORS, primitive, operators._elementwise(wrong))
    with pytest.raises(InputError, match="differs from the run"):
        export_answers(head[0], tmp_path / "model", accuracy=0.9)
    assert not list(tmp_path.iterdir())


def test_without_the_extra_the_message_names_it(head, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"hierjax\[onnx\]"):
        export_answers(head[0], tmp_path)


@pytest.mark.parametrize("network", ["frozen vit", "bfloat16"])
@pytest.mark.slow
def test_the_manual_serves_a_photo(photos, tmp_path, network):
    config = tiny_classifier(photos, steps=4)
    if network == "frozen vit":
        config.model.backbone, config.model.weights = "vit", str(TRANSFORMERS / "registers")
        config.model.frozen, config.data.image_size = True, 24
    config.compute_dtype = "bfloat16" if network == "bfloat16" else "float32"
    run = trained(config, tmp_path / "run")
    export_answers(run, tmp_path / "birds-model", threshold=0.3)
    (turned := Image.Exif())[0x0112] = 6
    scene(0).resize((300, 200)).save(tmp_path / "gull.jpg", exif=turned)
    more = 'print(model.run(["probabilities"], {"images": np.array([crop])})[0].tolist())'
    node, probabilities = without_jax(PHOTO_EXAMPLE + more, tmp_path)
    assert node == run.predict(tmp_path / "gull.jpg", threshold=0.3)[0].node
    expected = run.probabilities(tmp_path / "gull.jpg")
    tolerance = 0.02 if network == "bfloat16" else 1e-5
    np.testing.assert_allclose(json.loads(probabilities), expected, atol=tolerance)


@pytest.mark.slow
def test_the_manual_serves_texts(tmp_path):
    (tmp_path / "tree.csv").write_text(TAXONOMY)
    rows = [f"{'a ' * k}{name} {'sang ' * (k % 3)},{name}" for k in range(8) for name in NAMES]
    (tmp_path / "texts.csv").write_text("\n".join(["text,label", *rows]))
    config = TextConfig(steps=4, batch_size=8)
    config.data.path, config.hierarchy.source = (
        str(tmp_path / x) for x in ("texts.csv", "tree.csv")
    )
    config.model.weights = str(ENCODERS / "mpnet")
    run = trained(config, tmp_path / "run")
    export_answers(run, tmp_path / "intents-model", threshold=0.25)
    code = re.sub(r"encode_batch\(.*\)", lambda _: f"encode_batch({TEXTS!a})", TEXT_EXAMPLE)
    code += 'inputs = {"input_ids": ids, "attention_mask": mask}\n'
    code += 'print(model.run(["probabilities"], inputs)[0].tolist())'
    if not hasattr(tokenizers.Tokenizer, "compile"):
        code = code.replace(".compile()", "")
    *nodes, probabilities = without_jax(code, tmp_path)
    assert nodes == [answer.node for answer in run.predict(TEXTS, threshold=0.25)]
    np.testing.assert_allclose(json.loads(probabilities), run.probabilities(TEXTS), atol=1e-5)
    assert "tokenizer.json" in export_run(run, tmp_path / "weights")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return examples.unpack("a0b402e", tmp_path_factory.mktemp("released"))


@pytest.mark.slow
def test_a_released_run_on_a_resnet(released, tmp_path):
    run = load_run(released / "frozen")
    export_answers(run, tmp_path)
    size = json.loads((tmp_path / "preprocessing.json").read_text())["size"]
    crops = np.array([scene(number, size[0]) for number in range(3)])
    run.predictor.task.crops.eval_crop = 1.0
    assert_same(served(tmp_path, crops), run.predict(crops))


def write_table(path, **more):
    """Numbers of very different sizes, with gaps and a constant."""
    rng, labels = np.random.default_rng(0), np.resize(np.arange(4), 400)
    rows = rng.normal(np.eye(4, 5)[labels], 0.4) * [1, 1e4, 1e-3, 1, 0] + [0, 1e5, 0, -50, 3]
    rows[rng.random(400) < 0.2, 0] = rows[7, 1] = np.nan
    frame = pd.DataFrame(rows := np.float32(rows), columns=[*"abcde"])
    frame.assign(**more, label=NAMES[labels]).to_csv(path, index=False)
    return rows


def table_run(root, config):
    flags = [f"--config.data.path={root}/rows.csv", "--config.model.steps=30"]
    flags += ["--config.model.weight_decay=1", "--config.model.noise=0.1"]
    flags += ["--config.model.hidden_layer_sizes=8", "--config.data.label=label"]
    return trained(
        load_config(config, flags + ["--config.model.dropout=0"] * (config == "table")),
        root / "run",
    )


@pytest.mark.parametrize("config", ["table", "hcoc"])
@pytest.mark.slow
def test_a_table_of_numbers_with_gaps(tmp_path, config):
    rows = write_table(tmp_path / "rows.csv")
    run = table_run(tmp_path, config)
    export_answers(run, tmp_path / "model", accuracy=0.9)
    assert_same(served(tmp_path / "model", rows), run.predict(rows, accuracy=0.9))
    assert json.loads((tmp_path / "model/preprocessing.json").read_text())["columns"] == [*"abcde"]


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (np.resize(["2020-01-15", "2021-03-17", "2021-05-19"], 400), "or dates in when"),
        (1.7e9 + np.resize([0, 10, 50], 400), "column 'when' apart. Subtract 1700000010"),
    ],
)
@pytest.mark.slow
def test_a_column_that_float32_cannot_hold_is_refused(tmp_path, column, words):
    write_table(tmp_path / "rows.csv", when=column)
    with pytest.raises(InputError, match=words):
        export_answers(table_run(tmp_path, "table"), tmp_path / "model")


@pytest.mark.slow
def test_a_detector_is_refused(released, tmp_path):
    with pytest.raises(InputError, match="several answers"):
        export_answers(load_run(released / "faster_rcnn"), tmp_path)


class Counting(nnx.Linear):
    def __call__(self, inputs):
        return super().__call__(inputs.reshape(len(inputs), -1))


@pytest.mark.slow
def test_a_network_that_needs_the_batch_size_is_refused(vectors, tmp_path):
    config = tiny_head(vectors, steps=1)
    config.model = lambda hierarchy, rngs: Counting(6, 4, rngs=rngs)
    train(config, tmp_path / "run", report=False)
    with pytest.raises(InputError, match=r"x\.shape\[0\]"):
        export_answers(load_run(tmp_path / "run", config), tmp_path / "model")
