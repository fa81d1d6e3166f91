"""A data set's folder: which split a file belongs to, and which image a name means."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath, PurePosixPath

from hierjax.errors import InputError
from hierjax.io.boxes.annotations import Annotations
from hierjax.io.images.image_files import SUFFIXES, files_under, grouped, is_image
from hierjax.io.splits import ROLES, split_of

# The parts of a data set, each named by a split or a relative path, and read only when chosen.
Parts = dict[str, Callable[[], Annotations]]


class Folder:
    """The files under `root`, listed once and only if need be, and which of them were used."""

    def __init__(self, root: Path, named: Path | None = None) -> None:
        self.root = root
        self.named = named  # The JSON or YAML file that the user gave, if not the folder.
        self.needs_images = True
        self.names: Sequence[str] = ()  # For labels that come without class names.
        self.used: set[Path] = set()

    @functools.cached_property
    def files(self) -> list[Path]:
        return files_under(self.root)

    @functools.cached_property
    def images(self) -> list[Path]:
        """Those in the folder or, for a folder in `labels`, in its twin in `images`."""
        twin = Path(re.sub(r"/labels(?=(/[^/]+)?$)", "/images", self.root.as_posix()))
        images = self.with_suffix(*SUFFIXES)
        return images if images or twin == self.root else Folder(twin).images

    @property
    def above(self) -> list[Path]:
        """The files in the folders above, as long as this is a part of their data set."""
        inner = itertools.takewhile(is_part, [self.root, self.root.parent])
        return sorted(file for part in inner for file in part.parent.glob("[!.]*.*"))

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        return grouped(self.images, lambda image: image.stem)

    @functools.cached_property
    def _image_splits(self) -> set[str]:
        return set(map(self._split_of, self.images))

    def _split_of(self, file: Path) -> str:
        return split_of(os.path.dirname(file)[len(str(self.root)) :])

    def use(self, file: Path) -> Path:
        self.used.add(file)
        return file

    def unused(self) -> list[str]:
        """The images and the other files that were not used, in words."""
        rest = (file for file in self.files if file not in self.used)
        kinds = grouped(rest, lambda f: "image" if is_image(f) else "other file")
        return [
            f"{len(files):,} {kind}(s) such as {self.name_of(files[0])}"
            for kind, files in sorted(kinds.items())
        ]

    def name_of(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.root)).as_posix()

    def ids_of(self, files: Sequence[Path]) -> list[str]:
        """Their stems, if those tell them apart."""
        stems = [file.stem for file in files]
        return stems if len(set(stems)) == len(stems) else list(map(self.name_of, files))

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def by_split(self, files: Iterable[Path]) -> dict[str, list[Path]]:
        """The files under the split that their folders name, or else under "all"."""
        return grouped(files, lambda file: self._split_of(file) or "all")

    def find_image(self, name: PurePosixPath, labels: Path, split: str) -> Path | None:
        """The image that the file `labels` calls `name`, which may end in `.*`.

        Of several with that name, it is the one with most of the written folders, in the same
        split, and nearest to the labels. A tie is refused.
        """

        def is_named(image: Path) -> bool:
            return name.suffix == ".*" or image.suffix.lower() == name.suffix.lower()

        def shares_folder(image: Path) -> bool:
            return image.parent.name == name.parent.name

        def may_belong(image: Path) -> bool:
            # Splits often number their images alike, so another split's is no substitute.
            own = self._split_of(image)
            is_foreign = own and split and own != split and split in self._image_splits
            return not is_foreign or shares_folder(image)

        def closeness(image: Path) -> tuple[int, bool, int]:
            written = shared_start(image.parent.parts[::-1], name.parent.parts[::-1])
            nearby = shared_start(image.parent.parts, labels.parent.parts)
            return written, self._split_of(image) == split, nearby

        found = [i for i in self._by_stem.get(name.stem, ()) if is_named(i) and may_belong(i)]
        if len(found) > 1:
            found.sort(key=closeness, reverse=True)
            if closeness(found[0]) == closeness(found[1]):
                raise InputError(
                    f"{labels} is about the image {name}, which could be {found[0]} or "
                    f"{found[1]}. Remove or rename one of them."
                )
        return found[0] if found else None


def is_part(folder: PurePath) -> bool:
    """Whether a folder is named like a part of a data set, as `val2017` and `labels` are."""
    return folder.name.lower().rstrip("0123456789") in (*ROLES, "images", "labels")


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """How many leading parts two paths share."""
    return sum(itertools.takewhile(bool, (a == b for a, b in zip(first, second, strict=False))))
