import numpy as np
import pytest
from PIL import Image

from hierjax import InputError
from hierjax.config.classification import ImageDataConfig
from hierjax.data import images as augment
from hierjax.io.images.image_files import load_image, upright_size


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (4, 4), 90), (90, 90, 90)),
        ("deep.png", Image.new("I;16", (4, 4), 90 * 256), (90, 90, 90)),
        ("palette.gif", Image.new("RGB", (4, 4), "red").quantize(), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (4, 4), (0, 0, 0, 0)), (255, 255, 255)),
        ("cyan.JPG", Image.new("CMYK", (4, 4), (255, 0, 0, 0)), (0, 255, 255)),
    ],
)
def test_every_mode_loads_as_it_is_seen(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    np.testing.assert_allclose(load_image(tmp_path / name).getpixel((1, 1)), colour, atol=2)


@pytest.mark.parametrize("suffix", ["png", "tif", "avif"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_an_image_is_turned_once(tmp_path, suffix, mode, orientation, turns):
    pixels = np.kron(np.arange(6).reshape(2, 3) * 50, np.ones((8, 8))).astype(np.uint8)
    exif, file = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(
        file, exif=exif, **({"quality": 100} if suffix == "avif" else {})
    )
    upright = np.rot90(pixels, turns)
    np.testing.assert_allclose(np.asarray(load_image(file))[..., 0].astype(int), upright, atol=2)
    assert upright_size(file) == upright.shape[::-1]


def test_a_truncated_file_and_float_pixels_are_refused(tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:900])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        load_image(tmp_path / "cut.jpg")
    with pytest.raises(InputError, match="uint8"):
        load_image(np.zeros((4, 4, 3)))


def test_random_crops_cover_the_stated_areas_and_flip_half_the_time():
    ramps = np.stack([*np.meshgrid(np.arange(200), np.arange(200)), np.zeros((200, 200))], -1)
    image, config = (
        Image.fromarray(ramps.astype(np.uint8)),
        ImageDataConfig(image_size=50, min_crop_area=0.25),
    )
    draws = np.random.default_rng(0).random((200, augment.DRAWS_PER_IMAGE))
    crops = np.stack([augment.random_crop(image, row, config) for row in draws]).astype(int)
    widths, heights = ((crops[:, -1, -1] - crops[:, 0, 0])[:, :2] * 50 / 49).T
    areas = abs(widths) * heights / 200**2
    assert 0.24 < areas.min() < 0.3
    assert 0.9 < areas.max() < 1.02
    assert abs(np.log(abs(widths) / heights)).max() < np.log(4 / 3) + 0.02
    assert 0.4 < (widths < 0).mean() < 0.6


def test_the_centre_crop_is_the_middle_of_the_image():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
    crop = augment.centre_crop(
        Image.fromarray(pixels), ImageDataConfig(image_size=4, eval_crop=0.5)
    )
    np.testing.assert_array_equal(crop, pixels[2:6, 4:8])


RAMP = np.tile(np.linspace(0, 1, 64), (8, 1))


@pytest.mark.parametrize(
    ("dtype", "white", "is_clear"),
    [
        (np.float32, 1, True),
        (np.uint16, 65_535, True),
        (np.int32, 65_535, True),
        (np.float32, 255, False),
        (np.uint16, 4095, False),
        (np.int32, 255, False),
        (np.int32, 2**20, False),
    ],
)
def test_a_deep_image_has_its_full_range_or_names_the_setting(tmp_path, dtype, white, is_clear):
    Image.fromarray((white * RAMP).astype(dtype)).save(tmp_path / "deep.tif")
    level = 0
    if not is_clear:
        with pytest.raises(InputError, match=f"white_level={white}"):
            load_image(tmp_path / "deep.tif")
        level = white
    pixels = np.asarray(load_image(tmp_path / "deep.tif", white_level=level))
    np.testing.assert_allclose(pixels[..., 0], 255 * RAMP, atol=1)


def test_a_white_level_gives_all_images_one_scale(tmp_path):
    Image.fromarray((1000 * RAMP).astype(np.uint16)).save(tmp_path / "dark.png")
    assert np.asarray(load_image(tmp_path / "dark.png", white_level=4095)).max() == 62
