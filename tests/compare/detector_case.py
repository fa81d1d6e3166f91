"""What both sides of the comparison with Detectron2 are given. It needs NumPy alone."""

import zlib

import numpy as np

# The paper's counts on larger images, a case small enough to store, and the benchmark's.
SIZES = {
    "full": {"short": 192, "long": 320, "frozen": 1, "proposals": 1000, "samples": 512, "steps": 3},
    "small": {"short": 60, "long": 96, "frozen": 4, "proposals": 48, "samples": 16, "steps": 2},
    "timed": {"short": 384, "long": 512, "frozen": 1, "proposals": 1000, "samples": 512},
}
# In float32, a few of the full networks' ReLUs fall on the other side of 0. Which ones
# depends on the CPU, and each moves the gradients by up to 1e-3. So these sizes train in float64.
IN_FLOAT64 = ("full",)
LEARNING_RATE = 1e-4
SCHEDULE_AT = (0, 1, 500, 999, 1000, 59_999, 60_000, 80_000)

# On the spread of He's initialisation, so that each output varies as a trained one does.
_GAINS = {
    "stem": 1 / 60,
    "conv3": 0.3,
    "shortcut": 0.7,
    "fpn_": 0.5,
    "top_block": 0.5,
    "anchor_deltas": 0.1,
    "head.bbox_pred": 0.2,
    "predictor.cls_score": 1.5,
}


def seeded_weights(shapes):
    """A tensor for each of Detectron2's names. As in MSRA's ResNets, the norms have no means."""
    weights = {}
    for name, shape in shapes.items():
        noise = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32) - 0.5
        if len(shape) > 1:
            gain = next((gain for part, gain in _GAINS.items() if part in name), 1)
            weights[name] = noise * float(gain * (24 / np.prod(shape[1:])) ** 0.5)
        elif name.endswith("bias"):
            weights[name] = noise / 5 - (5 if name == "head.cls_score.bias" else 0)
        else:
            weights[name] = 0 * noise if name.endswith("mean") else 1 + noise / 2
    return weights


def anchor_priorities(count):
    """Both samplers take the highest of these, in place of a random draw."""
    return (np.random.default_rng(0).permutation(count) / count).astype(np.float32)


def region_priorities(boxes):
    """Continuous in the boxes, so that it does not matter how rounding orders the proposals."""
    phase = 0.131 * boxes[:, 0] + 0.217 * boxes[:, 1] + 0.073 * boxes[:, 2] + 0.379 * boxes[:, 3]
    return abs(phase % 2 - 1)
