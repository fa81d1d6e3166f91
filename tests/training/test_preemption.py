import os
import signal

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hierjax.training.run_folder import RunFolder
from tests.photos import tiny_classifier
from tests.training.processes import (
    assert_same_run,
    final_state,
    logged_steps,
    run,
    started,
    train_command,
    wait_until,
)


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_ends_bit_for_bit_the_same(photos, tmp_path):
    config = tiny_classifier(
        photos, steps=90, checkpoint_every=5, log_every=3, eval_every=10, data_threads=2
    )
    config.optimizer.name, config.optimizer.schedule = "adamw", "cosine"
    workdir = tmp_path / "killed"
    command, checkpoints = train_command(config, workdir), RunFolder(workdir).checkpoints

    with started(command, SLOW_DATA="1") as process:  # In a step past the last checkpoint.
        wait_until(
            lambda: checkpoints.steps() and max(logged_steps(workdir)) > checkpoints.steps()[-1],
            process,
        )
        process.kill()
        process.finish(-signal.SIGKILL)

    def half_written():
        return set(checkpoints.directory.glob("*tmp*"))

    def frozen_in_a_save():
        if not half_written() - left_over:
            return False
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        return half_written() or process.send_signal(signal.SIGCONT)

    left_over = half_written()
    with started(command, SLOW_DATA="1") as process:
        wait_until(frozen_in_a_save, process)
        process.kill()
        assert "Resuming" in process.finish(-signal.SIGKILL)
    assert half_written()

    for number in (signal.SIGTERM, signal.SIGINT):
        reached = max(logged_steps(workdir))
        with started(command, SLOW_DATA="1") as process:
            wait_until(lambda reached=reached: max(logged_steps(workdir)) > reached, process)
            process.send_signal(number)
            output = process.finish(128 + number)
        assert f"saved at step {checkpoints.steps()[-1]}." in output
        assert "Traceback" not in output

    run(command)
    run(train_command(config, tmp_path / "undisturbed"))
    assert_same_run(workdir, tmp_path / "undisturbed", tolerance=0)
    assert not half_written()
    board = EventAccumulator(str(workdir / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("train/loss")] == logged_steps(workdir)


@pytest.mark.slow
def test_a_write_that_fails_damages_nothing(photos, tmp_path):
    config = tiny_classifier(photos, steps=4, keep_checkpoints=1)
    config.model.widths = (64,)
    workdir = tmp_path / "run"
    command = train_command(config, workdir)
    run(command)
    saved = final_state(workdir)

    # To the writer, a limit on the size of files is a disk that fills up during the save.
    limited = (
        "import resource, runpy, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000));"
        "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    output = run(["-c", limited, *command, "--config.steps=8"], status=2)
    assert "error: Could not write" in output
    assert "Traceback" not in output
    assert RunFolder(workdir).checkpoints.steps() == [4]
    assert all((final_state(workdir)[name] == array).all() for name, array in saved.items())
