"""TensorFlow Datasets by random access, which needs no TensorFlow once prepared."""

import functools
from typing import Any

from hierjax.errors import InputError, suggest
from hierjax.io import absolute
from hierjax.io.boxes.annotations import AnnotationBuilder, Annotations, finite_numbers, numbered
from hierjax.io.images.image_files import upright_size

_COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
_CROWD_FIELDS = ("is_crowd", "is_difficult")


def is_prepared(path: str) -> bool:
    """Whether `path` is the folder of one prepared data set, such as `cifar100/3.0.2`."""
    return (absolute(path) / "dataset_info.json").exists()


def open_builder(name: str, path: str = "") -> Any:
    """The data set prepared in `path`, or else the one called `name`, downloaded if need be."""
    import tensorflow_datasets as tfds  # Slow to import, and most runs do without.

    try:
        builder = tfds.builder_from_directory(absolute(path)) if path else tfds.builder(name)
        if not path and not builder.is_prepared():
            builder.download_and_prepare(file_format="array_record")
    except ImportError as error:
        raise InputError(
            f"TFDS needs another package to prepare {name!r} ({str(error).strip()}). Install it "
            "(usually `pip install tensorflow-cpu`), or point config.data.path at the data."
        ) from error
    except Exception as error:  # Its builders and their HTTP clients share no kind of error.
        cause = " ".join(str(error).split()) or type(error).__name__
        if "manual" in cause.lower():
            raise InputError(
                f"TFDS cannot download {name!r} by itself. Fetch its files as it says, or point "
                f"config.data.path at the data. It says: {cause}"
            ) from error
        raise InputError(
            f"TFDS could not provide {path or name!r} ({cause:.200}). Check the name and the "
            "network and try again, or point config.data.path at the data."
        ) from error
    return builder


def open_split(builder: Any, split: str, *, image_key: str = "image") -> Any:
    """The records of `split` by index. Images stay bytes, for `load_image` to decode."""
    import tensorflow_datasets as tfds

    splits = list(builder.info.splits)
    if split.partition("[")[0] not in splits and "+" not in split:
        raise InputError(
            f"{builder.name} has no split {split!r}. It has {', '.join(splits)}."
            + suggest(split, splits)
        )
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise InputError(
            f"{builder.data_dir} was not prepared for random access. Prepare it in another "
            "TFDS_DATA_DIR with file_format='array_record'."
        )
    return builder.as_data_source(split, decoders={image_key: tfds.decode.SkipDecoding()})


def read_boxes(builder: Any, split: str) -> Annotations:
    """The boxes of a split. It reads every record once, and decodes no image."""
    features = builder.info.features
    if "objects" not in features or not {"bbox", "label"} <= set(features["objects"].keys()):
        raise InputError(f"{builder.name} has no boxes: it lacks objects/bbox or objects/label.")
    records = open_split(builder, split)
    source = f"{builder.name} ({split})"
    annotations = AnnotationBuilder(source)
    for index in range(len(records)):
        record = records[index]
        width, height = upright_size(record["image"])
        picture = functools.partial(_image_bytes, records, index)
        image = annotations.add_image(int(record.get("image/id", index)), picture, (width, height))
        objects = record["objects"]
        for row, (box, label) in enumerate(zip(objects["bbox"], objects["label"], strict=True)):
            y0, x0, y1, x1 = finite_numbers(list(box), 4, f"{source}, record {index}: bbox")
            annotations.add_box(
                image,
                int(label),
                (x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height),
                area=float(objects["area"][row]) if "area" in objects else None,
                crowd=any(objects[name][row] for name in _CROWD_FIELDS if name in objects),
            )
    categories = numbered(features["objects"]["label"].names)
    if builder.name == "coco" and len(categories) == len(_COCO_IDS):  # TFDS drops COCO's own ids.
        categories = [c | {"id": own} for c, own in zip(categories, _COCO_IDS, strict=True)]
    return annotations.build(categories, format="tfds")


def _image_bytes(records: Any, index: int) -> bytes:
    return records[index]["image"]
