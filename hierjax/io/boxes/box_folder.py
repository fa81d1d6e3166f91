"""A detection data set's folder: which split a file belongs to, and which image a name means."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import TypeVar

from hierjax.errors import InputError
from hierjax.io.boxes.annotations import Annotations
from hierjax.io.images.image_files import SUFFIXES, files_under, grouped, is_image
from hierjax.io.splits import ROLES, split_of

T = TypeVar("T")
# The parts of a data set, each named by a split or a relative path, and read only when chosen.
Parts = dict[str, Callable[[], Annotations]]


class BoxFolder:
    """The files under `root`, which are listed once and only if need be.

    Attributes:
      given_file: The JSON or YAML file that the user gave, if not the folder.
      needs_images: Whether an image that is missing is an error.
      class_names: The names for YOLO labels that come without any.
      used: The files that have been read.
    """

    def __init__(self, root: Path, given_file: Path | None = None) -> None:
        self.root, self.given_file = root, given_file
        self.needs_images = True
        self.class_names: Sequence[str] = ()
        self.used: set[Path] = set()

    @functools.cached_property
    def files(self) -> list[Path]:
        return files_under(self.root)

    @functools.cached_property
    def images(self) -> list[Path]:
        """Those in the folder or, for a folder such as `labels/val`, those in `images/val`."""
        other = Path(re.sub(r"/labels(?=(/[^/]+)?$)", "/images", self.root.as_posix()))
        images = self.with_suffix(*SUFFIXES)
        return images if images or other == self.root else BoxFolder(other).images

    @property
    def files_above(self) -> list[Path]:
        """The files in the two folders above, as long as this is a part of their data set."""
        inner = itertools.takewhile(is_part, [self.root, self.root.parent])
        return sorted(file for part in inner for file in part.parent.glob("[!.]*.*"))

    @functools.cached_property
    def _images_by_stem(self) -> dict[str, list[Path]]:
        return grouped(self.images, lambda image: image.stem)

    @functools.cached_property
    def _splits_with_images(self) -> set[str]:
        return set(map(self.split_of, self.images))

    def split_of(self, file: Path) -> str:
        """The split that the folders between `root` and the file name, or ""."""
        return split_of(os.path.dirname(file)[len(str(self.root)) :])

    def use(self, file: Path) -> Path:
        self.used.add(file)
        return file

    def unused(self) -> list[str]:
        """The images and the other files that were not used, in words."""
        rest = (file for file in self.files if file not in self.used)
        kinds = grouped(rest, lambda file: "image" if is_image(file) else "other file")
        return [
            f"{len(files):,} {kind}(s) such as {self.name_of(files[0])}"
            for kind, files in sorted(kinds.items())
        ]

    def name_of(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.root)).as_posix()

    def ids_of(self, files: Sequence[Path]) -> list[str]:
        """Their stems, if those tell them apart, and otherwise their relative paths."""
        stems = [file.stem for file in files]
        return stems if len(set(stems)) == len(stems) else list(map(self.name_of, files))

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def by_split(self, files: Iterable[Path]) -> dict[str, list[Path]]:
        """The files under the split that their folders name, or else under "all"."""
        return grouped(files, lambda file: self.split_of(file) or "all")

    def find_image(self, name: PurePosixPath, labels: Path, split: str) -> Path | None:
        """The image that the file `labels` calls `name`, which may end in `.*`.

        Of several with that name, it is the one with most of the written folders, in the same
        split, and nearest to the labels. A tie is refused.
        """

        def may_be_meant(image: Path) -> bool:
            if name.suffix.lower() not in (".*", image.suffix.lower()):
                return False
            # Splits often number their images alike, so another split's is no substitute.
            is_elsewhere = split and self.split_of(image) not in ("", split)
            if is_elsewhere and split in self._splits_with_images:
                return image.parent.name == name.parent.name
            return True

        def closeness(image: Path) -> tuple[int, bool, int]:
            nearness = _common_length(image.parent.parts, labels.parent.parts)
            return common_folders(image, name), self.split_of(image) == split, nearness

        same_stem = self._images_by_stem.get(name.stem, [])
        found = all_best(list(filter(may_be_meant, same_stem)), closeness)
        if len(found) > 1:
            raise InputError(
                f"{labels} is about the image {name}, which could be {found[0]} or {found[1]}. "
                "Remove or rename one of them."
            )
        return found[0] if found else None


def is_part(folder: PurePath) -> bool:
    """Whether a folder is named like a part of a data set, as `val2017` and `labels` are."""
    return folder.name.lower().rstrip("0123456789") in (*ROLES, "images", "labels")


def all_best(candidates: list[T], score: Callable[[T], int | tuple[int, ...]]) -> list[T]:
    """The candidates that share the highest score."""
    if len(candidates) < 2:
        return candidates
    best = max(map(score, candidates))
    return [candidate for candidate in candidates if score(candidate) == best]


def common_folders(first: PurePath, second: PurePath) -> int:
    """How many folders two paths have in common, counted up from their files."""
    return _common_length(first.parent.parts[::-1], second.parent.parts[::-1])


def _common_length(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, first, second)))
