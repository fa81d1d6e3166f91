"""The examples that a new run would train on and be scored on, for the tests of readers."""

import numpy as np

from hierjax.config.common import HierarchyConfig
from hierjax.config.hcoc import HCOCDataConfig
from hierjax.data.boxes import partition_boxes
from hierjax.data.holdout.partition import NEW_RUN
from hierjax.data.tables import TableData
from hierjax.io.boxes.find_splits import read_box_splits


def open_splits(config):
    return config()


def read_splits(config):
    train, evaluation = read_box_splits(config)
    if evaluation is not None:
        return train, evaluation
    divided = partition_boxes(train, None, config, NEW_RUN)
    return train.of_images(np.sort(divided.train)), train.of_images(np.sort(divided.evaluation))


def open_tables(path, *, seed=0, **options):
    data = HCOCDataConfig(path=str(path), holdout_seed=seed, **options)
    return TableData(data, HierarchyConfig()).splits[:2]
