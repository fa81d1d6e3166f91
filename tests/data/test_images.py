import numpy as np
from PIL import Image

from hierjax.config.classification import ImageDataConfig
from hierjax.data.batches import BatchRequest
from hierjax.data.images import ImageExamples
from hierjax.data.rand_augment import OPERATIONS, rand_augment
from hierjax.io.images.labelled_images import ArrayImages

WIDE = np.random.default_rng(0).integers(30, 200, (6, 10, 40, 3), np.uint8)


def load(request, **settings):
    source = ArrayImages(WIDE, np.zeros(len(WIDE), int), ["a"])
    config = ImageDataConfig(**{"image_size": 8, "eval_crop": 1.0, "flip": False, **settings})
    return ImageExamples.whole(source, config).load(request)["inputs"]


def test_a_stretch_keeps_all_of_an_image_and_comes_before_any_crop():
    first, bilinear = np.arange(1), Image.Resampling.BILINEAR
    whole = Image.fromarray(WIDE[0]).resize((8, 8), bilinear)
    np.testing.assert_array_equal(load(BatchRequest(first), stretch=True)[0], whole)
    assert (load(BatchRequest(first))[0] != whole).any()

    request = BatchRequest(first, training=True)
    square = ArrayImages(np.asarray(whole)[None], np.zeros(1, int), ["a"])
    crops = ImageExamples.whole(square, ImageDataConfig(image_size=8, flip=False)).load(request)
    np.testing.assert_array_equal(load(request, stretch=True), crops["inputs"])


def test_rand_augment_depends_on_the_step_alone_and_spares_evaluation():
    def batch(step, share=slice(None), training=True, count=2):
        request = BatchRequest(np.arange(6), share, training, step=step)
        return load(request, min_crop_area=1.0, rand_augment=count)

    np.testing.assert_array_equal(batch(0)[3:], batch(0, slice(3, 6)))
    assert (batch(0) != batch(1)).any()
    np.testing.assert_array_equal(batch(0, training=False), batch(0, count=0))


def test_each_operation_changes_an_image_in_its_own_way():
    changed = [
        rand_augment(WIDE[0], np.array([(n + 0.25) / len(OPERATIONS)]), 15).tobytes()
        for n in range(len(OPERATIONS))
    ]
    assert changed[0] == WIDE[0].tobytes()
    assert len(set(changed)) == len(OPERATIONS) == 14
