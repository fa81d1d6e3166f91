"""Which GPUs each process takes, with a mock of nvidia-smi and of JAX's key-value store."""

import os
from types import SimpleNamespace
from unittest import mock

import pytest

from hierjax import InputError
from hierjax.cli import cluster, main
from tests.training.processes import ROOT, two_hosts

FOUR = "GPU-a,GPU-b,GPU-c,GPU-d"


@pytest.fixture
def four_gpus(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\nprintf '%s\\n' {FOUR.replace(',', ' ')}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def devices_taken(monkeypatch, process, others):
    """The setting that `process` ends with, where `others` maps each other one to what it sees."""
    store = {f"hierjax/gpus/{number}": seen for number, seen in others.items()}
    client = SimpleNamespace(
        key_value_set=store.__setitem__, blocking_key_value_get=lambda key, timeout: store[key]
    )
    state = SimpleNamespace(client=client, process_id=process, num_processes=len(others) + 1)
    monkeypatch.setattr("jax._src.distributed.global_state", state)
    with mock.patch("jax.distributed.initialize") as start, mock.patch("jax.config.update") as set_:
        cluster.join_detected()
    settings = dict(call.args for call in set_.call_args_list)
    return start.call_args.kwargs["local_device_ids"], settings.get("jax_cuda_visible_devices")


@pytest.mark.usefixtures("four_gpus")
@pytest.mark.parametrize(
    ("visible", "process", "others", "taken"),
    [
        ("3", 3, {0: "GPU-a", 1: "GPU-b", 2: "GPU-c"}, "0"),  # --gpus-per-task=1
        (None, 1, {0: "GPU-w,GPU-x,GPU-y,GPU-z"}, "0,1,2,3"),  # One process on each machine.
        (None, 2, dict.fromkeys([0, 1, 3], FOUR), "2"),  # One for each GPU.
        (None, 3, {0: "GPU-y,GPU-z", 1: FOUR, 2: "GPU-y,GPU-z"}, "2,3"),
        ("GPU-c, 3", 1, {0: "GPU-c,GPU-d"}, "1"),
    ],
)
def test_processes_divide_the_gpus_that_they_share(monkeypatch, visible, process, others, taken):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert devices_taken(monkeypatch, process, others) == ([], taken)


@pytest.mark.usefixtures("four_gpus")
def test_gpus_that_cannot_be_divided_are_refused(monkeypatch):
    with pytest.raises(InputError, match="3 processes see the same 4 GPU"):
        devices_taken(monkeypatch, 0, {1: FOUR, 2: FOUR})


@pytest.mark.usefixtures("four_gpus")
@pytest.mark.parametrize("variable", [("JAX_LOCAL_DEVICE_IDS", "1"), ("CUDA_VISIBLE_DEVICES", "")])
def test_the_users_choice_of_devices_is_final(monkeypatch, variable):
    monkeypatch.setenv(*variable)
    assert devices_taken(monkeypatch, 0, {1: FOUR}) == (None, None)


@pytest.mark.slow
@pytest.mark.usefixtures("four_gpus")
def test_real_processes_agree_on_their_shares(tmp_path):
    config = tmp_path / "config.py"
    config.write_text(
        "import jax\nprint('takes', jax.config.values['jax_cuda_visible_devices'], flush=True)"
    )
    with two_hosts([ROOT / "train.py", "--config", config]) as hosts:
        outputs = [host.finish(2) for host in hosts]  # The file is no config.
    assert "takes 0,1" in outputs[0]
    assert "takes 2,3" in outputs[1]


@pytest.mark.parametrize(("command", "value"), [("predict", "false"), ("train", None)])
def test_only_training_reserves_gpu_memory(monkeypatch, command, value):
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(SystemExit):
        main([command, "--workdir"])
    assert os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == value
