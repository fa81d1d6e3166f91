import copy
import enum
import json
import pickle

import numpy as np
import pandas as pd
import pytest

import hierjax as hj
from hierjax.hcoc import HCOCClassifier
from hierjax.settings.estimators import HCOC_RULES
from tests.hcoc.problems import small_model


def test_a_saved_model_comes_back_whole_without_pickle(fitted, tmp_path, monkeypatch):
    model, features, labels = fitted
    model.save(tmp_path / "model")
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    loaded = HCOCClassifier.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert loaded.hierarchy_ == model.hierarchy_
    assert loaded.risk(features, labels) == model.risk(features, labels)
    assert [node.weakness for node in loaded.nodes_] == [node.weakness for node in model.nodes_]
    for rule in HCOC_RULES:
        first, second = (copy.copy(each).set_params(evaluation=rule) for each in (model, loaded))
        np.testing.assert_array_equal(first.predict_proba(features), second.predict_proba(features))


@pytest.mark.parametrize(
    "names",
    [
        np.array(["NA", "007"], object),
        np.array([True, False]),
        np.array([2**62, 7]),
        np.array([b"a", b"b"]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
    ids=str,
)
def test_labels_columns_and_parameters_keep_their_types(tmp_path, names):
    features = pd.DataFrame({"mass": [0, 1]})
    weights = dict(zip(names.tolist(), [1, 2], strict=True))
    taxonomy = hj.Hierarchy.flat(map(str, names))
    small_model(class_weight=weights, hierarchy=taxonomy).fit(features, names).save(tmp_path)
    loaded = HCOCClassifier.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict(features), names, strict=True)
    assert loaded.feature_names_in_.tolist() == ["mass"]
    assert loaded.class_weight == weights
    assert loaded.hierarchy == loaded.hierarchy_


def test_labels_that_need_pickle_are_refused_before_anything_is_written(tmp_path):
    model = small_model().fit([[0], [1]], list(enum.Enum("Side", "LEFT RIGHT")))
    with pytest.raises(hj.InputError, match="type Side"):
        model.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_saving_replaces_a_model_and_nothing_else(fitted, tmp_path):
    fitted[0].save(tmp_path / "model")
    small_model().fit([[0], [1]], [0, 1]).save(tmp_path / "model")
    assert len(HCOCClassifier.load(tmp_path / "model").classes_) == 2
    for name in ("hierarchy.json", "model.json"):
        (mine := tmp_path / name.removesuffix("n") / name).parent.mkdir()
        mine.write_text("{}")
        with pytest.raises(hj.InputError, match="not a saved HCOC model"):
            fitted[0].save(mine.parent)
        assert mine.read_text() == "{}"


def test_a_newer_or_missing_model_is_refused(fitted, tmp_path):
    with pytest.raises(hj.InputError, match=r"has no model\.json"):
        HCOCClassifier.load(tmp_path)
    fitted[0].save(tmp_path)
    document = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(document | {"version": 99}))
    with pytest.raises(hj.InputError, match="Upgrade hierjax"):
        HCOCClassifier.load(tmp_path)
