import csv

import numpy as np
import pandas as pd
import pytest

from hierjax import InputError
from hierjax.cli import main
from hierjax.training import load_config, load_run, train
from hierjax.training.tasks.create import create_task
from tests.texts import letter_texts, write_letter_encoder, write_table, write_taxonomy

NEW, NEW_LABELS = letter_texts(20, seed=1)


def tiny(folder, path="", variant="", **settings):
    encoder = write_letter_encoder(folder / "encoder")
    usual = {"model.weights": encoder, "hierarchy.source": write_taxonomy(folder)}
    usual |= {"steps": 60, "batch_size": 16, "optimizer.learning_rate": 0.01, "data.path": path}
    given = usual | {name.replace("__", "."): value for name, value in settings.items()}
    return load_config(f"text:{variant}", [f"--config.{k}={x}" for k, x in given.items()])


def best_classes(run, inputs):
    return [run.hierarchy.classes[k] for k in run.probabilities(inputs).argmax(1)]


def test_it_trains_on_a_table_and_answers_texts_files_and_frames(tmp_path, without_pages):
    texts, labels = letter_texts(60, classes=["aaa", "ddd", "xxx"])
    labels[::4] = [""] * 15
    path = write_table(tmp_path / "t.csv", id=range(60), body=texts, topic=labels)
    results = train(tiny(tmp_path, path), tmp_path / "run")
    assert (results.num_examples, results.metrics["top1_error"]) == (9, 0)
    run = load_run(tmp_path / "run")
    (tmp_path / "new.txt").write_text("\n".join(NEW))
    table = write_table(tmp_path / "new.csv", note=NEW[::-1], Body=NEW)
    for inputs in (NEW, tmp_path / "new.txt", str(table), pd.read_csv(table)):
        assert best_classes(run, inputs) == NEW_LABELS
    assert len(run.probabilities([str(table)])) == 1  # In a list, a string is a text.


@pytest.mark.slow
def test_names_alone_give_a_run_that_refuses_an_accuracy_until_it_has_labels(tmp_path, capsys):
    workdir = str(tmp_path / "run")
    assert train(tiny(tmp_path), workdir).metrics == {}
    assert "no scores and no guarantee" in (tmp_path / "run/report.html").read_text()
    new, output = write_table(tmp_path / "new.csv", text=NEW), tmp_path / "answers.csv"
    main(["predict", "--workdir", workdir, "--output", str(output), str(new)])
    assert [row["label"] for row in csv.DictReader(output.read_text().splitlines())] == NEW_LABELS
    with pytest.raises(InputError, match="No labelled text is held out"):
        load_run(workdir).predict(NEW, accuracy=0.9)
    texts, labels = letter_texts(80, seed=2)
    scored = write_table(tmp_path / "scored.csv", text=texts, label=labels)
    run = load_run(workdir, overrides=[f"--config.data.eval_split={scored}"])
    assert run.evaluate().metrics["top1_error"] == 0
    assert len(run.predict(NEW, accuracy=0.9)) == 20


@pytest.mark.slow
def test_unscored_texts_are_remembered(tmp_path, without_pages):
    texts, labels = letter_texts(12)
    path = write_table(tmp_path / "t.csv", text=texts, label=[*labels[:4], *[""] * 8])
    config = tiny(tmp_path, path)
    assert train(config, tmp_path / "run").metrics == {} == train(config, tmp_path / "run").metrics
    write_table(path, text=[*texts, "g"], label=[*labels[:4], *[""] * 9])
    with pytest.raises(InputError, match="have changed"):
        train(config, tmp_path / "run")


@pytest.mark.slow
def test_the_report_quotes_confusions_as_text(tmp_path):
    texts, labels = letter_texts(16)
    write_table(tmp_path / "train.csv", text=texts, label=labels)
    odd = "xxx xxx xxx xxx xxx xxx <b>"
    write_table(tmp_path / "val.csv", text=[*NEW, odd], label=[*NEW_LABELS, "aaa"])
    results = train(tiny(tmp_path, tmp_path), tmp_path / "run")
    assert "<q>xxx xxx xxx xxx xxx xxx &lt;b&gt;</q>" in (tmp_path / "run/report.html").read_text()
    assert "thumbnail_texts" not in results.without_pictures().arrays


@pytest.mark.slow
def test_fine_tuning_changes_the_encoder_with_any_loss(tmp_path, without_pages):
    texts, labels = letter_texts(40)
    pd.DataFrame({"label": labels, "text": texts}).to_parquet(tmp_path / "t.parquet")
    config = tiny(tmp_path, tmp_path / "t.parquet", "finetune,conditional")
    assert train(config, tmp_path / "run").metrics["top1_error"] == 0
    run = load_run(tmp_path / "run")
    assert best_classes(run, NEW) == NEW_LABELS
    config.model.frozen = True
    before = create_task(config).extractor.weights["blocks.0.widen.kernel"]
    assert np.abs(run.model.backbone.blocks[0].widen.kernel[...] - before).max() > 1e-4


TEXTS, LABELS = letter_texts(8)
TEXTS[1] = "ddd"  # A text may happen to be the name of a class.


@pytest.mark.parametrize(
    ("columns", "settings", "labelled"),
    [
        ({"text": TEXTS}, {}, 0),
        ({TEXTS[0]: TEXTS[1:]}, {}, 0),
        ({"text": TEXTS, "label": [""] * 8}, {}, 0),
        ({"id": range(8), "message": TEXTS}, {"data__label": "none"}, 0),
        ({"label": LABELS, "text": TEXTS}, {}, 8),
        ({"topic": [*LABELS[:5], "NA", "-100", ""], "message": TEXTS}, {}, 5),
        ({"date": ["1/2/2020"] * 8, "Text": TEXTS, "note": NEW[:8], "class": LABELS}, {}, 8),
        (
            {"a": [x[:7] for x in TEXTS], "b": [x[8:] for x in TEXTS], "label": LABELS},
            {"data__text": "a,b"},
            8,
        ),
    ],
)
def test_tables_as_people_write_them(tmp_path, columns, settings, labelled):
    config = tiny(tmp_path, write_table(tmp_path / "t.csv", **columns), **settings)
    source = create_task(config).data.sources.train
    assert [text.replace("\n", " ") for text in source.texts] == TEXTS
    assert [source.classes[k] for k in source.labels if k >= 0] == LABELS[:labelled]
    assert source.classes == ["aaa", "ddd", "ooo", "xxx"]


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"a": TEXTS, "b": NEW[:8], "label": LABELS}, {}, "--config.data.text=a,b"),
        ({"id": range(8), "message": TEXTS}, {}, "--config.data.label=none"),
        ({"text": TEXTS, "label": [*LABELS[:7], "xxy"]}, {}, "line 9.*'xxy'"),
        ({"text": TEXTS, "label": LABELS}, {"data__text": "body"}, "no column 'body'"),
        ({"text": [""] * 8, "label": LABELS}, {}, "no text in 'text'"),
        ({"topic": LABELS}, {}, "only names of the taxonomy"),
        ({"text": TEXTS}, {"data__use_names": False}, "use_names must be True"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, columns, settings, message):
    with pytest.raises(InputError, match=message):
        create_task(tiny(tmp_path, write_table(tmp_path / "t.csv", **columns), **settings))


def test_no_unlabelled_text_is_taken_for_a_header(tmp_path):
    (path := tmp_path / "t.csv").write_text("".join(f"{k},{x}\n" for k, x in enumerate(TEXTS)))
    with pytest.raises(InputError, match=r"header or a text.*--config\.data\.header=none"):
        create_task(tiny(tmp_path, path, data__label="none"))
    for settings in ({"data__header": "none"}, {}):
        config = tiny(tmp_path, path, data__label="none", data__text="column2", **settings)
        assert create_task(config).data.sources.train.texts == TEXTS
    path.write_text("".join(f"{x} and two more,0\n" for x in TEXTS))
    source = create_task(tiny(tmp_path, path, data__label="none", data__text="column1")).data
    assert len(source.sources.train.texts) == len(TEXTS)
    with pytest.raises(InputError, match="header or a text"):
        create_task(tiny(tmp_path, path, data__label="none"))
    path.write_text("\n".join(["0", *TEXTS]))  # As pandas writes a Series.
    assert create_task(tiny(tmp_path, path)).data.sources.train.texts == TEXTS


def test_a_lone_column_keeps_its_separators(tmp_path):
    (path := tmp_path / "t.csv").write_text('Text\nwell, yes\n\na; b;\n"two,\nlines"\n# one\n')
    source = create_task(tiny(tmp_path, path)).data.sources.train
    assert source.texts == ["well, yes", "a; b;", "two,\nlines", "# one"]
    path.write_text("text\n" + "fine\n" * 60 + '"never closed\nlost\n')
    with pytest.raises(InputError, match="line 6"):
        create_task(tiny(tmp_path, path))


def test_unlabelled_texts_are_never_held_out_and_labelled_ones_may_score_them(tmp_path):
    texts, labels = letter_texts(60)
    path = write_table(tmp_path / "t.csv", text=texts, label=[*labels[:20], *[""] * 40])
    divided = create_task(tiny(tmp_path, path)).data.partition
    assert len(divided.evaluation) == 4
    assert divided.evaluation.max() < 20
    write_table(tmp_path / "train.csv", text=texts)
    write_table(tmp_path / "test.csv", label=NEW_LABELS, text=NEW)
    source = create_task(tiny(tmp_path, tmp_path)).data.sources.evaluation
    assert (source.texts, [source.classes[k] for k in source.labels]) == (NEW, NEW_LABELS)
