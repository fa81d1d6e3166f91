"""The parts of a table without labels are joined only if their columns agree."""

import pytest

from hierjax import Hierarchy, InputError
from hierjax.data.text_tables import TextTables
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.settings.data import TableDataConfig


def read(folder, *parts, **settings):
    for number, text in enumerate(parts):
        (folder / f"train-{number}-of-{len(parts)}.csv").write_text(text)
    config = TableDataConfig(path=str(folder), label="none", **settings)
    tables = TextTables(config, TaxonomySource(Hierarchy.flat(["a", "b"])), ())
    return tables.read().train.column(tables.columns[0]).tolist()


def test_columns_in_another_order_are_not_mixed_up(tmp_path):
    first = "site,text\nnorth,hello\n"
    assert read(tmp_path, first, "site,text\nsouth,bye\n", group="site") == ["hello", "bye"]
    with pytest.raises(InputError, match="same columns"):
        read(tmp_path, first, "text,site\nbye,south\n", group="site")


def test_parts_without_a_header_are_refused_with_the_flag_that_reads_them(tmp_path):
    texts = [f"this is text number {n}" for n in range(4)]
    parts = [f"1,{texts[n]}\n2,{texts[n + 1]}\n" for n in (0, 2)]
    with pytest.raises(InputError, match=r"--config\.data\.header=none"):
        read(tmp_path, *parts)
    assert read(tmp_path, *parts, header="none") == texts
