"""The real Hub client, against a mock of the Hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import safetensors.numpy

from hierjax import InputError
from hierjax.io import hub

FIRST, SECOND = {"a": np.arange(3, dtype="f4")}, {"b": np.ones((2, 2), "f4")}
SHARDED = {
    "one.safetensors": safetensors.numpy.save(FIRST),
    "two.safetensors": safetensors.numpy.save(SECOND),
    "model.safetensors.index.json": json.dumps(
        {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    ).encode(),
}
REPOSITORIES = {
    ("sharded", "main"): SHARDED,
    ("changed", "main"): {"model.safetensors": safetensors.numpy.save(SECOND)},
    ("changed", "v1"): {"model.safetensors": safetensors.numpy.save(FIRST)},
    ("dropped", "main"): {"model.safetensors": safetensors.numpy.save(FIRST)},
    ("empty", "main"): {},
}


class MockHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, _, name, _, revision, file = self.path.split("/", 5)
        files = REPOSITORIES.get((name, revision))
        content = (files or {}).get(file, b"")
        fault = "EntryNotFound" if files is not None else "RevisionNotFound"
        fault = {"gated": "GatedRepo", "absent": "RepoNotFound"}.get(name, fault)
        self.send_response(200 if content else 403 if name == "gated" else 404)
        if not content:
            self.send_header("X-Error-Code", fault)
        self.send_header("X-Repo-Commit", hashlib.sha1(revision.encode()).hexdigest())
        self.send_header("ETag", f'"{hashlib.sha1(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return b"" if name == "dropped" else content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def mock_hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # Between the client's retries.
        yield
        server.shutdown()


def test_sharded_weights_are_read_from_the_hub_and_from_a_folder(tmp_path):
    for name, content in SHARDED.items():
        (tmp_path / name).write_bytes(content)
    for source in ("lab/sharded", tmp_path, tmp_path / "model.safetensors.index.json"):
        np.testing.assert_equal(hub.read_tensors(str(source)), FIRST | SECOND)


def test_a_revision_can_be_pinned():
    np.testing.assert_equal(hub.read_tensors("lab/changed"), SECOND)
    np.testing.assert_equal(hub.read_tensors("lab/changed@v1"), FIRST)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("lab/gated", "accept its terms.*hf auth login"),
        ("lab/absent", "Check the name"),
        ("lab/changed@v2", "no such branch"),
        ("lab/empty", "has no such file"),
        ("lab/dropped", "download failed.*try again"),
    ],
)
def test_each_failure_gets_its_own_advice(source, advice):
    with pytest.raises(InputError, match=advice):
        hub.read_tensors(source)
