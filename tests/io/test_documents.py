import json

import numpy as np
import pytest

from hierjax import InputError
from hierjax.io.arrays import read_arrays
from hierjax.io.class_lists import read_names
from hierjax.io.documents import read_yaml, write_json


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffcrow\r\n\r\n pike, northern \r\n007"),
        ("a.txt", "2 pike, northern\n1 crow\n3 007\n"),
        ("a.txt", 'class\ncrow\n"pike, northern"\n007\n'),
        ("a.csv", 'crow,"pike, northern",007\n'),
        ("a.csv", '# Exported\nName\ncrow\n"pike, northern"\n007\n'),
        ("a.csv", "Our classes\nindex;name\n1.0;pike, northern\n0.0;crow\n2.0;007\n"),
        ("a.tsv", "5\tpike, northern\n0\tcrow\n9\t007\n"),
        ("a.json", '["crow", "pike, northern", "007"]'),
        ("a.json", '{"007": 2, "crow": 0, "pike, northern": 1}'),
        ("a.json", '{"id2label": {"10": "007", "0": "crow", "2": "pike, northern"}}'),
        ("a.json", '{"class_to_idx": {"007": 2, "crow": 0, "pike, northern": 1}}'),
        ("a.csv", 'class,label\n007,2\ncrow,0\n"pike, northern",1\n'),
        ("a.csv", ',label,species\n0,2,007\n1,0,crow\n2,1,"pike, northern"\n'),
        ("a.csv", 'name,target\n007,2\ncrow,0\n"pike, northern",1\n'),
        ("a.txt", "007 2\ncrow 0\npike, northern 1\n"),
        ("a.txt", "{0: 'crow',\n 2: '007',\n 1: 'pike, northern'}"),
        ("a.txt", "['crow', 'pike, northern', '007']"),
        ("a.yaml", "nc: 3\nnames:\n  0: crow\n  1: pike, northern\n  2: 007\n"),
    ],
)
def test_class_lists(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_names(tmp_path / name) == ["crow", "pike, northern", "007"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "crow,bird\ncod,fish\n", "several columns"),
        ("a.csv", "id,name\n1,crow\n1,cod\n", "same number"),
        ("a.csv", "name,neuron\ncrow,1\ncod,0\n", "'neuron' may number the classes"),
        ("a.json", '{"bird": ["crow"]}', "not a list of class names"),
        ("a.json", "[]", "no classes"),
        ("a.json", '[\n"crow",]', "line 2.*not valid JSON"),
        ("a.yaml", "a: [b\nc: d", "line 2.*not valid YAML"),
        ("a.yaml", "- a\n---\n- b", "2 YAML documents"),
        ("a.yaml", "&a [*a]", "names nothing"),
    ],
)
def test_bad_documents(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_names(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("type 2\ntype 1\n", ["type 2", "type 1"]),
        ("n01440764 tench, Tinca tinca\nn01443537 goldfish\n", ["n01440764", "n01443537"]),
    ],
)
def test_digits_that_belong_to_a_name(tmp_path, content, names):
    (tmp_path / "a.txt").write_text(content)
    assert read_names(tmp_path / "a.txt") == names


def test_yaml_keeps_text_and_constructs_nothing(tmp_path):
    (tmp_path / "a.yaml").write_text("no: [007, null]\nempty:\ntag: !!python/name:os.getcwd x")
    assert read_yaml(tmp_path / "a.yaml") == {
        "no": ["007", "null"],
        "empty": None,
        "tag": "x",
    }


def test_json_is_standard_and_never_half_written(tmp_path):
    path = tmp_path / "new" / "a.json"
    write_json(path, {"a": np.array([1, np.nan]), "b": (np.int32(2), float("inf"))})
    with pytest.raises(TypeError):
        write_json(path, {"a": object()})
    assert json.loads(path.read_text()) == {"a": [1, None], "b": [2, None]}
    assert list(path.parent.iterdir()) == [path]


def test_arrays_are_mapped_and_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    np.savez(tmp_path / "a.npz", names=["crow"])
    assert isinstance(read_arrays(tmp_path / "a.npy")["array"], np.memmap)
    assert read_names(tmp_path / "a.npy") == ["0", "1", "2"]
    assert read_arrays(tmp_path / "a.npz")["names"].tolist() == ["crow"]

    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.savez(tmp_path / "objects.npz", np.array([{}]))
    (tmp_path / "short.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-4])
    (tmp_path / "text.npy").write_text("1,2")
    for name, message in [
        ("objects.npy", "never unpickled"),
        ("objects.npz", "never unpickled"),
        ("short.npy", "cut short"),
        ("text.npy", "not an .npy"),
    ]:
        with pytest.raises(InputError, match=message):
            read_arrays(tmp_path / name)
