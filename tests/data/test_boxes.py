import numpy as np
import pytest
from PIL import Image

from hierjax import InputError
from hierjax.config.detection import BoxDataConfig
from hierjax.data.batches import BatchRequest
from hierjax.data.boxes import BoxExamples, single_image_batch
from hierjax.io.boxes.annotations import AnnotationBuilder, numbered

SIZES = [(200, 100), (120, 100), (100, 150), (100, 100)]
NODES = np.array([5, 7])


@pytest.fixture
def annotations(tmp_path):
    """Black images, with one white box in each but the last. The first has two more."""
    builder = AnnotationBuilder("boxes")
    for row, size in enumerate(SIZES):
        image = Image.new("L", size)
        builder.add_image(row, tmp_path / f"{row}.png", size)
        if row == 0:
            builder.add_box(row, 1, (0, 0, 90, 90), crowd=True)
        if row < 3:
            image.paste(255, (10, 20, 50, 80))
            builder.add_box(row, 0, (10, 20, 40, 60))
        image.save(tmp_path / f"{row}.png")
    builder.add_box(0, 1, (1, 1, 5, 5))
    return builder.build(numbered(["a", "b"]))


def examples(annotations, *, training=True, **settings):
    config = BoxDataConfig(short_sides=(40, 60), eval_short_side=50, max_long_side=100, **settings)
    return BoxExamples(annotations, NODES, config, training=training)


def load(data, indices, step=0, share=slice(None)):
    return data.load(BatchRequest(np.array(indices), share, training=True, step=step))


def test_boxes_follow_their_pixels_through_resizing_and_flips(annotations):
    data, seen = examples(annotations), set()
    for step in range(12):
        batch = load(data, [0, 1, 2], step)
        for image, boxes in zip(batch["images"], batch["boxes"], strict=True):
            rows, columns = np.nonzero(image[..., 0] > 127)
            drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(boxes[0], drawn, atol=0.51)
        seen.add((*batch["sizes"][0].tolist(), bool(batch["boxes"][0, 0, 0] > 20)))
    assert seen == {(80, 40, False), (80, 40, True), (100, 50, False), (100, 50, True)}


def test_there_is_one_shape_for_landscape_portrait_and_mixed_batches(annotations):
    data = examples(annotations)
    batches = ([0, 1], [1, 3], [2, 2], [1, 2])
    shapes = [
        {load(data, rows, step)["images"].shape[1:3] for step in range(4)} for rows in batches
    ]
    assert shapes == [{(64, 112)}, {(64, 112)}, {(96, 64)}, {(96, 112)}]
    assert data.groups.tolist() == [0, 0, 1, 0]


def test_more_shapes_pad_less_and_zero_gives_each_image_its_own(annotations):
    data = examples(annotations, shapes=0, padding="background")
    shapes = [load(data, [row])["images"].shape[1:3] for row in range(4)]
    assert shapes == [(64, 128), (64, 96), (96, 64), (64, 64)]
    wide, less_wide, portrait, square = examples(annotations, shapes=2).groups
    assert less_wide == square
    assert len({wide, square, portrait}) == 3


def test_crowds_as_background_are_no_objects(annotations):
    batch = load(examples(annotations, crowds="background"), [0])
    assert (batch["labels"].tolist(), batch["crowd"].any()) == ([[5, 7]], False)


def test_a_hosts_share_is_a_slice_of_the_whole_batch(annotations):
    data = examples(annotations)
    whole, half = load(data, [2, 0, 1, 3]), load(data, [2, 0, 1, 3], share=slice(2, 4))
    for name, array in half.items():
        np.testing.assert_array_equal(array, whole[name][2:])


def test_labels_are_nodes_and_padding_is_minus_one(annotations):
    batch = load(examples(annotations), [0, 1, 3])
    assert batch["labels"].tolist() == [[5, 7, 7], [5, -1, -1], [-1, -1, -1]]
    assert np.argwhere(batch["crowd"]).tolist() == [[0, 2]]


def test_the_cap_is_the_datas_unless_one_is_set_and_then_crowds_go_first(annotations):
    assert (load(examples(annotations), [0])["labels"] >= 0).sum() == 3
    batch = load(examples(annotations, max_objects=2), [0])
    assert (batch["labels"].tolist(), batch["crowd"].any()) == ([[5, 7]], False)


def test_a_new_image_is_resized_as_in_evaluation(annotations):
    data = examples(annotations, training=False)
    config = BoxDataConfig(eval_short_side=50, max_long_side=100)
    with Image.open(annotations.pictures[2]) as image:
        single = single_image_batch(image.convert("RGB"), config)
    batch = load(data, [2])
    assert single["scales"].tolist() == batch["scales"].tolist() == [[0.5, 0.5]]
    np.testing.assert_array_equal(single["images"][:, :80], batch["images"])


def test_a_smaller_copy_of_an_image_is_used_but_a_turned_one_is_refused(annotations):
    data = examples(annotations)
    before = load(data, [0])["boxes"]
    Image.new("CMYK", (100, 50)).save(annotations.pictures[0], "jpeg")
    np.testing.assert_array_equal(load(data, [0])["boxes"], before)
    Image.new("RGB", (100, 200)).save(annotations.pictures[0])
    with pytest.raises(InputError, match=r"image 0 as 200 x 100.*EXIF"):
        load(data, [0])
