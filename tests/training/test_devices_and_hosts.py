import dataclasses
import json
import re
import signal

import pytest

from hierjax import InputError
from hierjax.evaluation import Results
from hierjax.training import load_run, train
from hierjax.training.run_folder import RunFolder
from tests.photos import tiny_classifier
from tests.training.processes import (
    ROOT,
    assert_same_run,
    logged_steps,
    run,
    train_command,
    two_hosts,
    wait_until,
)


@pytest.fixture(scope="module")
def on_four_devices(photos, tmp_path_factory):
    config = tiny_classifier(photos, steps=24, batch_size=16, accumulation=2, eval_every=12)
    workdir = tmp_path_factory.mktemp("runs") / "four"
    output = run(train_command(config, workdir), devices=4, JAX_LOG_COMPILES="1")
    return config, workdir, output


@pytest.mark.slow
def test_one_device_matches_four(on_four_devices, tmp_path):
    config, reference, _ = on_four_devices
    train(config, tmp_path / "one")
    assert_same_run(tmp_path / "one", reference, 1e-5)


@pytest.mark.parametrize("per_device", [4, 2], ids=["train", "eval"])
def test_each_step_compiles_once(on_four_devices, per_device):
    # JAX's log gives every pmap one name, so the steps are told by the images that they take.
    compiles = re.findall(rf".*Compiling .*uint8\[(?:4,)?{per_device},8,8,3\]", on_four_devices[2])
    # Older releases print each record once more, with a date.
    assert len([line for line in compiles if not re.match(r"WARNING:\d{4}-", line)]) == 1


@pytest.mark.slow
def test_two_hosts_stop_together_and_one_host_goes_on(on_four_devices, tmp_path):
    config, reference, _ = on_four_devices
    workdir = tmp_path / "hosts"
    command = train_command(config, workdir)
    with two_hosts(command, devices=2, SLOW_DATA="1") as (first, second):
        wait_until(lambda: logged_steps(workdir), first)
        second.send_signal(signal.SIGTERM)
        outputs = [host.finish(128 + signal.SIGTERM) for host in (first, second)]
    stopped = RunFolder(workdir).checkpoints.steps()[-1]
    assert stopped < config.steps
    assert all(f"saved at step {stopped}." in output for output in outputs)
    train(config, workdir)
    assert_same_run(workdir, reference, 1e-5)


@pytest.mark.slow
def test_two_hosts_go_on_from_one_and_match_it(on_four_devices, tmp_path):
    config, reference, _ = on_four_devices
    workdir = tmp_path / "hosts"
    train(dataclasses.replace(config, steps=12), workdir)
    with two_hosts(train_command(config, workdir), devices=2) as hosts:
        outputs = [host.finish() for host in hosts]
    assert ["Report:" in output for output in outputs] == [True, False]
    assert_same_run(workdir, reference, 1e-5)


@pytest.mark.slow
def test_a_refusal_reaches_every_host(on_four_devices):
    config, reference, _ = on_four_devices
    with two_hosts([*train_command(config, reference), "--config.seed=1"]) as hosts:
        assert all("config.seed: 0 there, 1 here" in host.finish(2) for host in hosts)


def test_a_run_that_only_another_host_holds_does_not_start_over(
    on_four_devices, tmp_path, monkeypatch
):
    monkeypatch.setattr("hierjax.devices.ask_every_host", lambda step: [step, 24])
    with pytest.raises(InputError, match=r"Process 1 finds .* at step 24"):
        train(on_four_devices[0], tmp_path / "run")
    with pytest.raises(InputError, match="a folder that all hosts share"):
        load_run(tmp_path / "run")


@pytest.mark.slow
def test_a_config_may_make_an_array_before_the_hosts_train(photos, tmp_path):
    command = train_command(tiny_classifier(photos, steps=1), tmp_path / "run")
    with command[2].open("a") as config:
        config.write("import jax.numpy as jnp\nCONSTANT = jnp.ones(3)\n")
    with two_hosts(command) as hosts:
        assert "on 2 hosts" in "".join(host.finish() for host in hosts)


@pytest.mark.parametrize("devices", [1, 2, 8])
def test_21_examples_score_the_same_on_any_devices(on_four_devices, tmp_path, devices):
    _, workdir, _ = on_four_devices
    command = [
        ROOT / "eval.py",
        "--workdir",
        workdir,
        "--output",
        tmp_path,
        "--config.batch_size=10",
    ]
    run(command, devices=devices)
    metrics, expected = (json.loads((f / "metrics.json").read_text()) for f in (tmp_path, workdir))
    assert metrics == pytest.approx(expected, abs=1e-6)
    assert Results.load(tmp_path).arrays["indices"].tolist() == list(range(21))


@pytest.mark.slow
def test_a_batch_that_the_devices_do_not_divide_is_refused(photos, tmp_path):
    output = run(train_command(tiny_classifier(photos), tmp_path / "run"), status=2, devices=3)
    assert "multiple of 3, such as 9" in output
    assert not (tmp_path / "run").exists()
