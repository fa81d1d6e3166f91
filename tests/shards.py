"""Writes examples as Hugging Face, WebDataset and TFDS-like pipelines store them."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet


def write_parquet(path, inputs, labels, classes, **columns):
    is_image = isinstance(inputs[0], bytes)
    cells = [{"bytes": x, "path": None} if is_image else x for x in inputs]
    features = {"label": {"names": list(classes), "_type": "ClassLabel"}}
    table = pa.table(
        {"image" if is_image else "embedding": cells, "label": labels, **columns},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pyarrow.parquet.write_table(table, f"{path}.parquet", row_group_size=7)


def write_webdataset(path, inputs, labels, classes, **columns):
    (path.parent / "classes.txt").write_text("\n".join(classes))
    with tarfile.open(f"{path}.tar", "w") as archive:
        for row, (value, label) in enumerate(zip(inputs, labels, strict=True)):
            files = {"cls": b"%d\n" % label, "png": value}
            if not isinstance(value, bytes):
                np.save(vector := io.BytesIO(), files.pop("png"))
                files["npy"] = vector.getvalue()
            files["json"] = json.dumps({x: cells[row] for x, cells in columns.items()}).encode()
            for ending, content in files.items():
                member = tarfile.TarInfo(f"some.folder/{row:06}.{ending}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def write_array_record(path, inputs, labels, classes, **columns):
    from array_record.python.array_record_module import ArrayRecordWriter
    from tensorflow_datasets.proto import tf_example_pb2

    writer = ArrayRecordWriter(f"{path}.array_record", "group_size:1")
    for row, (value, label) in enumerate(zip(inputs, labels, strict=True)):
        example = tf_example_pb2.Example()
        features = example.features.feature
        if isinstance(value, bytes):
            features["image/encoded"].bytes_list.value.append(value)
        else:
            features["embedding"].float_list.value.extend(value)
        features["label"].bytes_list.value.append(classes[label].encode() if label >= 0 else b"")
        for name, cells in columns.items():
            features[name].bytes_list.value.append(cells[row].encode())
        writer.write(example.SerializeToString())
    writer.close()


WRITERS = {
    "parquet": write_parquet,
    "webdataset": write_webdataset,
    "array_record": write_array_record,
}
