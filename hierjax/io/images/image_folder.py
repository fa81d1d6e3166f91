"""A classifier's data folder: its files, the images that lists name, and the known classes."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from hierjax.errors import InputError
from hierjax.hierarchy.matching import loose
from hierjax.io.class_lists import read_names
from hierjax.io.images.image_files import files_under, grouped, is_hidden
from hierjax.io.tabular.cells import column_key
from hierjax.io.tabular.grid import Grid
from hierjax.io.taxonomies.loading import TaxonomySource

_CLASS_LISTS = ("classes", "labels", "names", "classnames", "labelnames", "classlist", "labellist")


def is_class_list(file: Path) -> bool:
    """Whether a file has one of the usual names for a list of classes, such as `classes.txt`."""
    suffix = file.suffix.lower()
    is_usual = suffix == ".txt" and column_key(file.stem) in _CLASS_LISTS
    return is_usual or suffix in (".names", ".labels")


def as_written(path: str) -> PurePosixPath:
    """A path from a user's file, which may come from Windows."""
    return PurePosixPath(path.strip().replace("\\", "/"))


class ImageFolder:
    """What all readings of one data set share. Nothing is listed or opened twice.

    Args:
      root: The folder from which lists name their images.
      taxonomy: The known classes, if there are any.
      needs_images: Whether a listed image that is not at hand is an error.
    """

    def __init__(
        self, root: Path, taxonomy: TaxonomySource | None, *, needs_images: bool = True
    ) -> None:
        self.root, self.taxonomy, self.needs_images = root, taxonomy, needs_images
        self.spellings: Sequence[str] = ()  # The training split's classes, once it is read.
        self.knows = functools.cache(lambda label: bool(taxonomy and taxonomy.knows(label)))
        self.entries = functools.cache(_entries)
        self.files_under = functools.cache(files_under)
        self.grid = functools.cache(Grid.open)
        self.class_list = functools.cache(
            functools.partial(read_names, is_value=taxonomy.knows if taxonomy else None)
        )

    def folders(self, place: Path) -> list[Path]:
        return self.entries(place)[0]

    def files(self, place: Path, suffix: str = "") -> list[Path]:
        return [file for file in self.entries(place)[1] if file.name.endswith(suffix)]

    def meanings(self, labels: Sequence[str]) -> list[str]:
        """A name for each label that is the same however the label is written."""
        known = list(filter(self.knows, labels))
        if not (self.taxonomy and known):
            return list(map(loose, labels))
        index = self.taxonomy.select(known).labels
        found = map(index.candidates, labels)
        return [
            index.names[nodes[0]] if len(nodes) == 1 else loose(label)
            for label, nodes in zip(labels, found, strict=True)
        ]

    def find(self, entry: str, bases: Sequence[Path], where: str) -> str:
        """A listed image: by its path from one of `bases`, or else by its end below the first."""
        written = entry.replace("\\", "/")
        for base in bases:
            if os.path.isfile(path := os.path.join(base, written)):
                return os.fspath(Path(path))
        if not self.needs_images:
            return written
        parts = as_written(entry).parts
        same_name = self._by_name.get(os.path.basename(written), ())
        # The list gives either the end of the image's path, or its path on another machine.
        found = [
            path
            for path in same_name
            if path.is_relative_to(bases[0])
            and all(map(str.__eq__, parts[::-1], path.relative_to(bases[0]).parts[::-1]))
        ]
        if len(found) != 1:
            problem = f"could be {found[0]} or {found[1]}" if found else f"is not under {bases[0]}"
            raise InputError(f"{where}: the image {entry!r} {problem}.")
        return os.fspath(found[0])

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        return grouped(self.files_under(self.root), lambda path: path.name)


def _entries(place: Path) -> tuple[list[Path], list[Path]]:
    """The user's folders and files in `place`, sorted."""
    _, folders, files = next(os.walk(place), (place, [], []))
    return (
        [place / name for name in sorted(folders) if not is_hidden(name)],
        [place / name for name in sorted(files) if not is_hidden(name)],
    )
