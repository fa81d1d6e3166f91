"""A researcher's own model, loss, optimiser, data, augmentation and metrics."""

import dataclasses
import functools
import json
import shutil
import typing
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from sklearn.metrics import average_precision_score, jaccard_score

import hierjax as hj
from hierjax import InputError
from hierjax.cli import main
from hierjax.config.classification import ClassificationConfig
from hierjax.config.fingerprints import fingerprints
from hierjax.evaluation import Results, compare
from hierjax.training import load_config, load_run, train
from hierjax.training.logs import read_log
from tests.boxes import tiny_config, write_boxes
from tests.config.overrides import apply_overrides
from tests.photos import tiny_classifier
from tests.training.processes import LOOPBACK, ROOT, assert_same_run, final_state, run, two_hosts

EXPERIMENTS = Path(__file__).with_name("experiments")
PETS = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")
ROWS = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
EXAMPLES = [(row, PETS.classes[row.argmax()]) for row in ROWS]
flat_loss = optax.softmax_cross_entropy_with_integer_labels


def linear(hierarchy, rngs):
    return nnx.Linear(3, hierarchy.num_classes, rngs=rngs)


def split(examples):
    return lambda: (examples[:40], examples[40:])


def tiny(kind=ClassificationConfig, **parts):
    config = kind(steps=8, batch_size=8, log_every=2, checkpoint_every=4)
    config.hierarchy.source, config.optimizer.learning_rate = PETS, 0.2
    return dataclasses.replace(config, **{"model": linear, "data": split(EXAMPLES), **parts})


def cut_back(finished, workdir):
    """The run as it stood at its last checkpoint but one."""
    shutil.copytree(finished, workdir)
    shutil.rmtree(max((workdir / "checkpoints").iterdir(), key=lambda path: int(path.name)))
    (workdir / "metrics.json").unlink()
    return workdir


@pytest.mark.parametrize("file", sorted(EXPERIMENTS.glob("*.py")), ids=lambda file: file.stem)
def test_an_experiment_in_a_short_file_trains_resumes_exactly_and_reports(file, tmp_path):
    assert len(file.read_text().splitlines()) < 40
    config = load_config(file, ["--config.steps=40", "--config.checkpoint_every=20"])
    config.log_every = 10
    if hasattr(config.model, "widths"):
        config.model.widths, config.batch_size = (8, 16), 32
    if hasattr(config.optimizer, "warmup_steps"):
        config.optimizer.warmup_steps, config.optimizer.learning_rate = 0, 0.03
    results = train(config, tmp_path / "whole")
    assert results.metrics["top1_error"] < 0.75
    train(config, cut_back(tmp_path / "whole", tmp_path / "resumed"))
    assert_same_run(tmp_path / "resumed", tmp_path / "whole", tolerance=0)
    assert "Costliest confusions" in (tmp_path / "resumed" / "report.html").read_text()
    if config.metrics:
        assert results.metrics["distance"] == pytest.approx(results.metrics["distance@1"])
        assert results.metrics["confidence"] == pytest.approx(results.arrays["confidence"].mean())
        page = (tmp_path / "whole" / "report.html").read_text()
        assert f"{results.metrics['confidence']:.4f}" in page.partition(">Custom metrics</h2>")[2]


@pytest.fixture(scope="module")
def custom(tmp_path_factory):
    """The bundled example, from a copy that leaves a mark whenever it is run."""
    folder = tmp_path_factory.mktemp("custom")
    source = (ROOT / "configs" / "custom.py").read_text()
    assert len(source.splitlines()) < 80
    (folder / "mine.py").write_text(f"{source}\nopen({str(folder / 'ran')!r}, 'w').close()\n")
    command = ["train", f"--config={folder}/mine.py", f"--workdir={folder}/run"]
    assert main([*command, "--config.loss.strength=0.2"]) == 0
    return folder, command


@pytest.mark.slow
def test_a_setting_of_a_part_is_stored_and_compared(custom, capsys):
    folder, command = custom
    assert json.loads((folder / "run/run.json").read_text())["config"]["loss"] == {"strength": 0.2}
    assert Results.load(folder / "run").metrics["top1_error"] < 0.1
    assert main(command) == 2
    assert "config.loss.strength: 0.2 there, 0.5 here" in capsys.readouterr().err


def test_a_run_opens_only_with_its_config_and_runs_no_code_otherwise(custom, capsys):
    folder, _ = custom
    shutil.copy(folder / "mine.py", folder / "run")
    (folder / "ran").unlink(missing_ok=True)
    for command in (["eval"], ["predict", str(folder / "mine.py")], ["export", "--output=x"]):
        assert main([*command, f"--workdir={folder}/run"]) == 2
        assert "config.loss (CostSensitive)" in capsys.readouterr().err
    assert not (folder / "ran").exists()
    with pytest.raises(InputError, match=r"config\.loss: CostSensitive there, built in here"):
        load_run(folder / "run", "quickstart")

    saved = Results.load(folder / "run").metrics
    restored = load_run(folder / "run", folder / "mine.py")
    assert restored.config.loss.strength == 0.2
    assert restored.evaluate().metrics == pytest.approx(saved)
    assert not restored.changes


def test_predict_takes_inputs_as_the_data_gave_them(custom, capsys):
    folder, _ = custom
    restored = load_run(folder / "run", folder / "mine.py")
    rows = np.stack([row for row, _ in restored.config.data()[1][:11]])
    probs = restored.probabilities(rows)
    np.testing.assert_allclose(probs, jax.nn.softmax(restored.model(rows)), atol=1e-6)
    np.testing.assert_allclose(restored.probabilities(rows[0]), probs[:1], atol=1e-6)
    np.save(folder / "new.npy", rows)
    flags = [f"--workdir={folder}/run", f"--config={folder}/mine.py", "--format=json"]
    assert main(["predict", *flags, str(folder / "new.npy")]) == 0
    answers = json.loads(capsys.readouterr().out)
    assert [answer["label"] for answer in answers] == list(map(str, probs.argmax(1)))
    with pytest.raises(InputError, match=r"inputs of shape \(64,\).* \(11, 63\)"):
        restored.predict(rows[:, 1:])


@pytest.mark.slow
def test_own_parts_give_the_same_run_on_any_devices_and_hosts(tmp_path):
    source = (ROOT / "configs" / "custom.py").read_text().replace("Dropout(0.2", "Dropout(0.0")
    source = source.replace("optax.lion", "optax.sgd").replace("steps=600", "steps=6")
    (tmp_path / "mine.py").write_text(source + LOOPBACK)
    train(load_config(tmp_path / "mine.py"), tmp_path / "one")
    command = [ROOT / "train.py", "--config", tmp_path / "mine.py", "--workdir", tmp_path / "four"]
    with two_hosts(command, devices=2) as hosts:
        for host in hosts:
            host.finish()
    assert_same_run(tmp_path / "four", tmp_path / "one", 1e-5)


@pytest.mark.slow
def test_dropout_differs_between_steps_and_devices(tmp_path):
    (tmp_path / "mine.py").write_text("""
import jax, optax
from flax import nnx
from tests.training.test_own_parts import tiny

class Masks(nnx.Module):
    def __init__(self, hierarchy, rngs):
        self.seen, self.dropout = nnx.Param(jax.numpy.zeros(300)), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return x * 0 + (self.dropout(jax.numpy.ones(300)) * self.seen[...]).sum()

def get_config():
    loss = lambda outputs, labels, hierarchy: -outputs[:, 0]
    return tiny(model=Masks, loss=loss, optimizer=lambda steps: optax.sgd(1.0), steps=2)
""")
    command = [ROOT / "train.py", "--config", tmp_path / "mine.py", "--workdir", tmp_path / "run"]
    run(command, devices=2)
    # Each weight counts the masks that kept it, among two steps on two devices.
    assert set(final_state(tmp_path / "run")["params.seen"].tolist()) == {0, 1, 2, 3, 4}


class Listed(list):
    classes = PETS.classes


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"model": lambda h, rngs: nnx.Linear(3, 4, rngs=rngs)}, r"model must give 3 logits.*8, 4"),
        ({"model": lambda h, rngs: "resnet"}, "model must give a Flax NNX module"),
        ({"model": lambda h: None}, r"model cannot be called as \(hierarchy, rngs\)"),
        ({"model": ClassificationConfig().model}, "model takes images"),
        ({"loss": lambda z, y, h: flat_loss(z, y)[:3]}, "loss must give one loss per label"),
        ({"loss": lambda z, y, h: flat_loss(z, y)[:, None]}, r"loss must give .* \(8, 1\)"),
        ({"probabilities": lambda z, h: z[:, :2]}, "probabilities must give one for each"),
        ({"probabilities": lambda z, h: z[0]}, r"probabilities gives an array of shape \(3,\)"),
        ({"optimizer": optax.lion(0.1)}, "optimizer is a .* cannot be called"),
        ({"optimizer": optax.lion}, "optimizer is called with the number of steps"),
        ({"optimizer": lambda steps: 0.1}, "optimizer must give an optax transformation"),
        ({"augment": lambda x, y, key: x}, r"augment must give \(inputs, labels\)"),
        ({"augment": lambda x, y, key: (x[:1], y)}, "augment must give"),
        ({"metrics": {"m": lambda p, y, h: p.mean(0)}}, r"metrics\['m'\] must give one num"),
        ({"metrics": {"top1_error": lambda p, y, h: y}}, "metrics has 'top1_error', which is"),
        ({"data": lambda: EXAMPLES}, "data must give two sources"),
        ({"data": lambda: ([], EXAMPLES)}, "training source of config.data is empty"),
        ({"data": lambda: (EXAMPLES, [])}, "evaluation source of config.data is empty"),
        ({"data": split([(ROWS[0], "cow"), *EXAMPLES])}, r"'cow'.*config\.data"),
        ({"data": split([*EXAMPLES, (ROWS[0], "cow")])}, r"config\.data.*'cow'"),
        ({"data": split([*EXAMPLES, (ROWS[0, :2], "pug")])}, "data must give inputs of one shape"),
        ({"data": split([(row, 1) for row in ROWS])}, r"config\.data.*name them in its `classes`"),
        ({"data": lambda: [Listed([(ROWS[0], 3)])] * 2}, r"data has the label 3 at \[0\]"),
        ({"data": split([(x, [y]) for x, y in EXAMPLES])}, "several labels .* softmax cannot"),
        (
            {"data": split([(ROWS[0], "cat"), *EXAMPLES]), "loss": lambda z, y, h: flat_loss(z, y)},
            "loss cannot use the coarse label 'cat'",
        ),
        (
            {
                "data": split([(ROWS[0], "cat"), *EXAMPLES]),
                "loss": lambda z, y, h: -z[jnp.arange(len(y)), y],
            },
            "loss cannot use the coarse label 'cat'",
        ),
    ],
)
def test_a_part_that_does_not_fit_is_named_before_the_first_step(parts, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tiny(**parts), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "part",
    ["data=lambda: open('/no/such/file')", "loss=lambda z, y, h: hj.expected_distance(z.T, h)"],
)
def test_an_exception_in_the_users_code_keeps_its_traceback(part, tmp_path, capsys):
    header = "from tests.training.test_own_parts import hj, tiny\n"
    (tmp_path / "mine.py").write_text(f"{header}get_config = lambda: tiny({part})\n")
    assert main(["train", f"--config={tmp_path}/mine.py", f"--workdir={tmp_path}/run"]) != 0
    printed = capsys.readouterr().err
    assert 'mine.py", line 2, in <lambda>' in printed
    assert f"Raised in config.{part[:4]}." in printed


@pytest.mark.usefixtures("without_pages")
@pytest.mark.slow
def test_no_loss_or_metric_sees_an_example_without_a_label(tmp_path):
    def data():
        return [
            Listed((row, -100 if i % 2 else 0) for i, row in enumerate(rows))
            for rows in (ROWS[:8], ROWS[8:])
        ]

    loss, metrics = lambda z, y, h: 0 * z[:, 0] + 1 + y, {"m": lambda p, y, h: 1.0 + y}
    assert train(tiny(data=data, loss=loss, metrics=metrics), tmp_path).metrics["m"] == 1
    assert read_log(tmp_path)[0]["train/loss"] == 0.5


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda steps: optax.chain(optax.add_noise(0.01, 0.5, 0), optax.sgd(0.5)),
        lambda steps: optax.chain(optax.adam(0.3), optax.contrib.reduce_on_plateau()),
        lambda steps: optax.contrib.prodigy(),
        lambda steps: optax.lbfgs(),
        lambda steps: optax.partition(
            {"kernel": optax.sgd(0.5), "bias": optax.set_to_zero()}, lambda p: {k: k for k in p}
        ),
    ],
    ids=["random", "takes the loss", "starts from the weights", "line search", "by name"],
)
@pytest.mark.usefixtures("without_pages")
@pytest.mark.slow
def test_any_optax_transformation_resumes_exactly(optimizer, tmp_path):
    train(tiny(optimizer=optimizer), tmp_path / "whole")
    train(tiny(optimizer=optimizer), cut_back(tmp_path / "whole", tmp_path / "resumed"))
    assert_same_run(tmp_path / "resumed", tmp_path / "whole", tolerance=0)


@pytest.mark.usefixtures("without_pages")
def test_other_code_or_constants_do_not_pass_for_the_finished_run(tmp_path):
    def with_rate(rate, **changes):
        return tiny(optimizer=lambda steps: optax.sgd(rate), **changes)

    train(with_rate(0.1), tmp_path)
    train(with_rate(0.1), tmp_path)
    with pytest.raises(InputError, match=r"config\.optimizer has other code or values"):
        train(with_rate(0.2), tmp_path)
    with pytest.raises(InputError, match=r"(?s)config\.optimizer has other.*--accept-changes"):
        train(with_rate(0.2, steps=12), tmp_path)
    results = train(with_rate(0.2, steps=12), tmp_path, accept_changes=True)
    assert "config.optimizer has other code" in (tmp_path / "run.json").read_text()
    assert any("config.optimizer has other code" in note for note in results.notes)


def test_a_fingerprint_follows_what_a_part_computes():
    class Weighted:
        def __init__(self, weight):
            self.weight = weight

        def __call__(self, logits, labels, hierarchy):
            return self.weight * flat_loss(logits, labels)

    def code(loss):
        return fingerprints(tiny(loss=loss))["loss"]["digest"]

    for make in (
        Weighted,
        lambda x: Weighted(x).__call__,
        lambda x: functools.partial(hj.hxe_loss, alpha=x),
        lambda x: jax.jit(lambda z, y, h: x * flat_loss(z, y)),
    ):
        assert code(make(1.0)) == code(make(1.0)) != code(make(2.0))
    assert code(lambda z, y, h: z + y) == code(lambda a, b, c: a + b) != code(lambda z, y, h: z - y)


@pytest.mark.usefixtures("without_pages")
@pytest.mark.slow
def test_labels_may_become_a_tuple_and_a_model_may_ask_for_rngs(tmp_path):
    def mixup(inputs, labels, key):
        share = jax.random.uniform(key, minval=0.8)
        return share * inputs + (1 - share) * inputs[::-1], (labels, labels[::-1], share)

    def loss(logits, labels, hierarchy):
        first, second, share = labels
        return share * flat_loss(logits, first) + (1 - share) * flat_loss(logits, second)

    class Noisy(nnx.Linear):
        def __call__(self, inputs, rngs):
            return super().__call__(inputs + 0.01 * jax.random.normal(rngs.noise(), inputs.shape))

    def model(hierarchy, rngs):
        return Noisy(3, 3, rngs=rngs)

    config = tiny(augment=mixup, loss=loss, model=model, accumulation=2, steps=40)
    assert train(config, tmp_path).metrics["top1_error"] < 0.3


@dataclasses.dataclass
class Scaled:
    factor: float | None = None
    mode: typing.Literal["a", "b"] = "a"
    sizes: tuple[int, ...] = ()
    table: object = None

    def __post_init__(self):
        self.doubled = 2 * (self.factor or 0)

    def __call__(self, logits, labels, hierarchy):
        return flat_loss(logits, labels)


@dataclasses.dataclass
class Mine(ClassificationConfig):
    rate: float = 0.1


@pytest.mark.usefixtures("without_pages")
def test_own_fields_are_settings(tmp_path):
    flags = ["loss.factor=2", "loss.mode=b", "loss.sizes=1,2", "rate=0.3"]
    config = tiny(Mine, loss=Scaled(table=np.eye(3)))
    changed = apply_overrides(config, [f"--config.{flag}" for flag in flags])
    loss = changed.loss
    assert (loss.doubled, loss.mode, loss.sizes, changed.rate) == (4.0, "b", (1, 2), 0.3)
    assert (config.loss.factor, config.rate) == (None, 0.1)
    for flag, message in [
        ("loss.mode=c", "must be Literal"),
        ("loss.name=hxe", "is a custom part"),
    ]:
        with pytest.raises(InputError, match=message):
            apply_overrides(config, [f"--config.{flag}"])
    train(changed, tmp_path)
    changed.rate, changed.loss.table = 0.4, 2 * np.eye(3)
    with pytest.raises(InputError, match=r"loss.table: array.*\n.*rate: 0.3 there, 0.4 here"):
        train(changed, tmp_path)


def test_a_flag_reaches_a_function_that_closes_over_the_config(tmp_path):
    (tmp_path / "neighbour.py").write_text("from tests.training.test_own_parts import Mine\n")
    (tmp_path / "mine.py").write_text(
        "from neighbour import Mine\n"
        "def get_config():\n"
        "    config = Mine(optimizer=lambda steps: config.rate)\n"
        "    return config\n"
    )
    assert load_config(tmp_path / "mine.py", ["--config.rate=0.7"]).optimizer(1) == 0.7


@pytest.mark.usefixtures("without_pages")
@pytest.mark.slow
def test_own_sigmoids_are_united_and_other_sums_are_refused(tmp_path):
    results = train(tiny(probabilities=lambda z, h: jax.nn.sigmoid(z)), tmp_path / "sigmoid")
    assert any("union" in note for note in results.notes)
    with pytest.raises(InputError, match="probabilities must give 0 to 1"):
        train(tiny(probabilities=lambda z, h: z), tmp_path / "logits")
    mended = train(tiny(probabilities=lambda z, h: jax.nn.sigmoid(z)), tmp_path / "logits")
    assert mended.metrics == results.metrics


@pytest.mark.usefixtures("without_pages")
@pytest.mark.slow
def test_own_metrics_are_compared_by_their_own_values(tmp_path):
    first, second = (
        train(tiny(metrics={"confidence": lambda p, y, h, x=x: x + 0 * y}), tmp_path / str(x))
        for x in (1.0, 3.0)
    )
    assert compare(first, second).differences["confidence"] == pytest.approx((2, 2, 2))


def test_inputs_may_be_trees_and_labels_lists_of_names(tmp_path):
    class OfDict(nnx.Linear):
        def __call__(self, inputs):
            return super().__call__(inputs["row"] * inputs["sign"][:, None])

    classes = np.array(PETS.classes)
    examples = [({"row": row, "sign": 1}, list(classes[row > 0])) for row in ROWS]
    config = tiny(data=split(examples), steps=40)
    config.model = lambda hierarchy, rngs: OfDict(3, hierarchy.num_classes, rngs=rngs)
    config.loss.name = "multilabel"
    results, restored = train(config, tmp_path), load_run(tmp_path, config)
    answers = restored.predict({"row": np.array([3.0, -3, 3]), "sign": 1})
    assert sorted(answer.node for answer in answers) == sorted(classes[::2])
    probs = restored.probabilities([inputs for inputs, _ in examples[40:]])
    present = (ROWS[40:] > 0)[:, [PETS.index(name) for name in ("manx", "pug", "rex")]]
    assert restored.hierarchy.classes == ("manx", "pug", "rex", "cat")
    scores = np.c_[probs[:, :3], 1 - (1 - probs[:, [0, 2, 3]]).prod(axis=1), probs[:, 1]]
    truth = np.c_[present, present[:, 0] | present[:, 2], present[:, 1]]
    expected = average_precision_score(truth.ravel(), scores.ravel())
    assert results.metrics["auprc"] == pytest.approx(expected)
    assert expected > 0.9


def test_a_label_per_pixel(tmp_path):
    pixels = np.random.default_rng(0).normal(size=(24, 4, 5, 3))
    labels = np.where(pixels.max(-1) < 0, -1, pixels.argmax(-1))
    config = tiny(
        data=lambda: [
            Listed(zip(pixels[p], labels[p], strict=True)) for p in (slice(16), slice(16, None))
        ]
    )
    results = train(config, tmp_path)
    found, known = (
        load_run(tmp_path, config).probabilities(pixels[16:]).argmax(-1),
        labels[16:] >= 0,
    )
    expected = jaccard_score(labels[16:][known], found[known], average="macro")
    assert results.metrics["level0/mIoU"] == pytest.approx(expected)
    page = (tmp_path / "report.html").read_text()
    assert f"{100 * expected:.2f}" in page.partition("<th>mIoU</th>")[2]


class Strided(nnx.Module):
    def __init__(self, rngs):
        self.convs = nnx.List(nnx.Conv(n, 8, (3, 3), 2, rngs=rngs) for n in (3, 8, 8))
        self.norm = nnx.BatchNorm(8, rngs=rngs)

    def __call__(self, images):
        maps = [self.norm(self.convs[0](images))]
        for conv in list(self.convs)[1:]:
            maps.append(conv(nnx.relu(maps[-1])))
        return maps


@pytest.mark.parametrize("detector", ["retinanet", "faster_rcnn"])
@pytest.mark.usefixtures("without_pages")
@pytest.mark.slow
def test_a_detector_takes_its_own_backbone_class_loss_and_optimiser(detector, tmp_path):
    def focal(logits, labels, hierarchy):
        return optax.sigmoid_focal_loss(logits, jax.nn.one_hot(labels, 4), alpha=0.25).sum(-1)

    config = tiny_config(detector, write_boxes(tmp_path / "boxes"), "--config.loss.weighting=flat")
    config.model.backbone, config.optimizer, config.steps = Strided, lambda n: optax.sgd(0.01), 2
    train(config, tmp_path / "built-in")
    config.loss = focal if detector == "retinanet" else lambda z, y, h: flat_loss(z, y)
    results = train(config, tmp_path / "own")
    assert_same_run(tmp_path / "own", tmp_path / "built-in", 1e-5)
    assert load_run(tmp_path / "own", config).hierarchy == results.hierarchy
    config.loss = lambda z, y, h: z
    with pytest.raises(InputError, match="loss must give one loss per label"):
        train(config, tmp_path / "wrong")


@pytest.mark.slow
def test_the_built_in_parts_answer_the_same_calls(photos):
    config = tiny_classifier(photos)
    training, evaluation = config.data()
    hierarchy = hj.load_hierarchy(photos / "taxonomy.csv", classes=training.classes)
    inputs, labels = map(np.stack, zip(*(evaluation[i] for i in (0, 20)), strict=True))
    logits = config.model(hierarchy, nnx.Rngs(0))(inputs)
    expected = hj.multilevel_cross_entropy(logits, labels, hierarchy, (0.7, 0.3))
    np.testing.assert_allclose(config.loss(logits, labels, hierarchy), expected)
    assert (len(training), labels.tolist()) == (40, [0, 3])
    assert isinstance(config.optimizer(10), optax.GradientTransformation)
