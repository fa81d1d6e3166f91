"""Distillation (Hinton et al., 2015) from a finished run, whose model takes the same inputs.

python train.py --config embeddings:configs/methods/distillation.py \
    --config.assemble.teacher=RUN ...
"""

import dataclasses
import functools

import jax
import optax
from flax import nnx

import hierjax as hj
from hierjax.training import load_run

open_run = functools.cache(load_run)


class Pair(nnx.Module):
    def __init__(self, student, teacher):
        self.student, self.teacher = student, teacher

    def __call__(self, inputs, keys):
        logits = self.student(inputs, keys)
        return logits if keys is None else (logits, self.teacher(inputs))


@dataclasses.dataclass
class BesideTeacher:
    teacher: str = ""  # A run folder.

    def validate(self):  # It is called before any tracing, in which no run can be opened.
        if not self.teacher:
            raise hj.InputError("Name the teacher's run, with --config.assemble.teacher=RUN.")
        open_run(self.teacher)

    def __call__(self, model, hierarchy, rngs):
        if open_run(self.teacher).hierarchy.classes != hierarchy.classes:
            raise hj.InputError(f"{self.teacher} has other classes than these data.")
        return Pair(model(), open_run(self.teacher).model)


@dataclasses.dataclass
class Distillation:
    temperature: float = 2.0
    weight: float = 0.5

    def __call__(self, outputs, labels, hierarchy):
        student, teacher = (jax.nn.log_softmax(logits / self.temperature) for logits in outputs)
        soft = self.temperature**2 * optax.losses.kl_divergence_with_log_targets(student, teacher)
        hard = hj.multilevel_cross_entropy(outputs[0], labels, hierarchy, [1.0], coarse_labels=True)
        return ((1 - self.weight) * hard + self.weight * soft).mean(), {"soft": soft}


def apply(config):
    config.assemble, config.loss, config.freeze = BesideTeacher(), Distillation(), ("teacher",)
