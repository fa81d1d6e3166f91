"""Each level's detections and ground truth as COCO files."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hierjax.io.boxes.annotations import Annotations, ScoredBoxes
from hierjax.io.boxes.coco import LVIS_LISTS

ScoredLevel = tuple[Annotations, ScoredBoxes]


class CocoFiles(Mapping[str, object]):
    """JSON documents by file name. Each is built on demand, as all of COCO's take gigabytes."""

    def __init__(self, levels: Sequence[ScoredLevel]) -> None:
        self._files = {
            f"detections/level{index}_{kind}.json": (write, level)
            for index, level in enumerate(levels)
            for kind, write in (("results", _results), ("ground_truth", _ground_truth))
        }

    def __getitem__(self, name: str) -> object:
        write, level = self._files[name]
        return write(level)

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def _results(level: ScoredLevel) -> list[dict[str, object]]:
    truth, found = level
    records = zip(_records(truth, found), found.scores.tolist(), strict=True)
    return [record | {"score": score} for record, score in records]


def _ground_truth(level: ScoredLevel) -> dict[str, object]:
    truth, _ = level
    lists = lvis_lists(truth, [category["id"] for category in truth.categories])
    images = [
        {"id": image_id}
        | ({"width": int(size[0]), "height": int(size[1])} if np.isfinite(size).all() else {})
        | lvis
        for image_id, size, lvis in zip(truth.image_ids, truth.sizes, lists, strict=True)
    ]
    objects = zip(_records(truth, truth), truth.areas.tolist(), truth.crowd.tolist(), strict=True)
    annotations = [
        record | {"id": number, "area": area, "iscrowd": int(crowd)}
        for number, (record, area, crowd) in enumerate(objects, 1)
    ]
    return {
        "info": {},
        "images": images,
        "annotations": annotations,
        "categories": truth.categories,
    }


def lvis_lists(truth: Annotations, ids: Sequence[int | str]) -> list[dict[str, object]]:
    """What LVIS adds to the record of each image, with these ids for the categories."""
    lists: list[dict[str, object]] = [{} for _ in truth.image_ids]
    for key, table in zip(LVIS_LISTS, truth.federation or (), strict=False):
        for record, labels in zip(lists, table.tolil().rows, strict=True):
            record[key] = [ids[label] for label in labels]
    return lists


def _records(truth: Annotations, boxes: Annotations | ScoredBoxes) -> Iterator[dict[str, object]]:
    columns = boxes.images.tolist(), boxes.labels.tolist(), boxes.xywh.tolist()
    for image, label, box in zip(*columns, strict=True):
        category = truth.categories[label]["id"]
        yield {"image_id": truth.image_ids[image], "category_id": category, "bbox": box}
