"""Image files, decoded as a viewer shows them."""

import contextlib
import io
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from hierjax.errors import InputError

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
) | {".jpe", ".avif", ".jp2"}
BRIGHTEST = -1.0  # As a white level, an image's own brightest value. That will do for showing it.

_ENDINGS = tuple(SUFFIXES)
_COMPANIONS = (
    *(".txt", ".md", ".rst", ".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".xml", ".xmp"),
    *(".yaml", ".yml", ".html", ".log", ".aae", ".py", ".ipynb", "license", "readme"),
    *(".parquet", ".ndjson", ".csv.gz", ".tsv.gz", ".jsonl.gz", ".txt.gz"),
)
_ORIENTATION = ExifTags.Base.Orientation
_QUARTER_TURNS = (5, 6, 7, 8)
_SYSTEM_FILES = frozenset({"thumbs.db", "desktop.ini", "__macosx"})

T = TypeVar("T")
ImageLike = str | os.PathLike[str] | bytes | np.ndarray | Image.Image


def load_image(source: ImageLike, *, at_least: int = 0, white_level: float = 0) -> Image.Image:
    """An upright RGB image, on white where it was transparent.

    Args:
      source: A file, its bytes, a uint8 array or a Pillow image.
      at_least: If given, a large JPEG may be decoded smaller, down to this short side.
      white_level: The value of white in an image of floats or of more than 8 bits. By default
        it is 1 for floats and 65,535 for integers, and values that speak against that are refused.
    """
    if isinstance(source, np.ndarray):
        return _to_rgb(Image.fromarray(check_pixels(source[None], "An image array")[0]))
    if isinstance(source, Image.Image):
        return _to_rgb(_in_8_bits(ImageOps.exif_transpose(source), white_level, "An image"))
    with _opened(source) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        # Of a colour image in 16 bits, Pillow keeps only the upper 8.
        is_cut = image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", ""))
        upright = ImageOps.exif_transpose(image)
    name = "A stored image" if isinstance(source, bytes) else os.fspath(source)
    if is_cut and white_level != BRIGHTEST and 0 < np.asarray(upright)[..., :3].max() < 16:
        raise InputError(
            f"{name} is a colour image that uses at most 12 of its 16 bits, and only the upper 8 "
            "can be read. Convert such images to 8 bits."
        )
    return _to_rgb(_in_8_bits(upright, white_level, name))


def upright_size(source: os.PathLike[str] | bytes) -> tuple[int, int]:
    """The width and height that a viewer shows, from the header."""
    with _opened(source) as image:
        # Pillow turns a TIFF by itself, and reports its size when turned.
        orientation = None if image.format == "TIFF" else image.getexif().get(_ORIENTATION)
        return (image.height, image.width) if orientation in _QUARTER_TURNS else image.size


@contextlib.contextmanager
def _opened(source: str | os.PathLike[str] | bytes) -> Iterator[Image.Image]:
    try:
        # Given a file's name, Pillow maps it into memory, which garbles a grey TIFF that is turned.
        stream = io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")  # noqa: SIM115
        with stream, Image.open(stream) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise _unreadable(source, "it is in no known format") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise _unreadable(source, error) from error


def _unreadable(source: object, cause: object) -> InputError:
    name = "a stored image" if isinstance(source, bytes) else f"the image {source}"
    return InputError(f"Cannot read {name} ({cause}). Replace it or remove it.")


def check_pixels(images: np.ndarray, what: str) -> np.ndarray:
    """A stack of uint8 images, grey ones without a channel axis."""
    has_channels = images.ndim == 4 and images.shape[-1] in (1, 3, 4)
    if images.dtype != np.uint8 or not (images.ndim == 3 or has_channels):
        raise InputError(
            f"{what} must hold uint8 pixels from 0 to 255, each image of shape (height, width) or "
            f"(height, width, channels), not {images.dtype} of shape {images.shape[1:]}."
        )
    return images[..., 0] if has_channels and images.shape[-1] == 1 else images


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the operating system's rather than the user's."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def is_image(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(_ENDINGS)


def is_companion(path: Path) -> bool:
    """Whether a file is known to hold no picture, as notes and tables do."""
    return path.name.lower().endswith(_COMPANIONS)


def files_under(folder: Path) -> list[Path]:
    """The user's files in and below `folder`, sorted."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        found += [os.path.join(parent, name) for name in names if not is_hidden(name)]
    return [Path(path) for path in sorted(found)]


def grouped(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _in_8_bits(image: Image.Image, white_level: float, name: str) -> Image.Image:
    """Pillow would clip deeper grey images to 0 to 255, without scaling them."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, is_float = np.asarray(image, np.float64), image.mode == "F"
    low, high = values.min(), values.max()
    if white_level == BRIGHTEST:
        values = np.nan_to_num(values, posinf=0, neginf=0)
        white_level = values.max() or 1
    elif not np.isfinite([low, high]).all() or low < -0.01 * (white_level or max(high, 1)):
        raise InputError(f"{name} has negative or undefined pixels. Convert such images to 8 bits.")
    elif not white_level:
        white_level = 1 if is_float else 65_535
        # One image cannot tell a dark scene from a sensor with fewer bits, and all need one scale.
        if high > 1.01 * white_level or (not is_float and 0 < high < 2**12):
            likely = next((x for x in (255, 4095, 65_535) if high <= x), math.ceil(high))
            raise InputError(
                f"{name} has values up to {high:g}, which leaves open what value is white. Give "
                f"the highest that these images can have, as in --config.data.white_level={likely}."
            )
    return Image.fromarray(
        (values * (256 / (white_level + (not is_float)))).clip(0, 255).astype("u1")
    )


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
