"""A detector that was trained elsewhere, as a run that has taken no steps."""

import dataclasses
import os
import shutil
import tempfile
import weakref

from hierjax import devices
from hierjax.config.common import RunConfig
from hierjax.config.detection import DetectionConfig
from hierjax.config.resolution import resolved
from hierjax.errors import InputError
from hierjax.io.resolve import recording
from hierjax.io.specs import called_by
from hierjax.storage.formats import RUN
from hierjax.training.run import Run
from hierjax.training.run_folder import RunFolder
from hierjax.training.stored_run import StoredRun
from hierjax.training.tasks.detection import DetectionTask


@called_by("setting")
def load_pretrained(config: RunConfig, workdir: str | os.PathLike[str] | None = None) -> Run:
    """Opens the detector that `config.model.weights` names, without any training.

    Its classes are those of `config.data`. Without data they are those of `config.hierarchy`, by
    default the built-in "coco".

    Args:
      config: A detector's config, such as `load_config("detr")` gives.
      workdir: A new folder in which to keep it, so that `load_run` can open it again.
    """
    if not isinstance(config, DetectionConfig):
        raise InputError(
            "Only a pretrained detector works without training, as with --config detr. Train this "
            "config first, and give its run as --workdir DIR."
        )
    config = resolved(config)
    config.steps = config.epochs = 0
    config.validate()
    stored = StoredRun.of(config)
    with recording() as readings:
        task = DetectionTask(config)
    stored = dataclasses.replace(stored, **vars(task.signature), readings=readings)
    folder = RunFolder(workdir or tempfile.mkdtemp(prefix="hierjax-"))
    if not workdir:
        weakref.finalize(folder, shutil.rmtree, folder.name, ignore_errors=True)

    def write() -> None:
        if is_trained(folder.name):
            raise InputError(f"{folder.name} holds a trained run. Choose another --workdir.")
        state = {f"variables.{name}": x for name, x in task.pretrained_weights().items()}
        with folder.describing(stored, task.hierarchy, None):
            (folder.path / "metrics.json").unlink(missing_ok=True)  # Of other weights, perhaps.
            folder.checkpoints.save(0, {"state": state}, keep_latest=1, keep=())
            folder.checkpoints.wait()

    with folder.claimed():
        devices.ask_main_host(write)
    return Run(folder, config)


def is_trained(workdir: str) -> bool:
    """Whether the folder holds a run that `train` made."""
    return (
        RunFolder(workdir).progress() is not None and RUN.read(workdir)["config"].get("steps") != 0
    )
