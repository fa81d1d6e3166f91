"""Related examples are found, unrelated ones are not, and a partition keeps each group whole."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy import sparse

from hierjax import InputError
from hierjax.data.holdout import pictures
from hierjax.data.holdout.draw import hold_out
from hierjax.data.holdout.duplicate_rows import Rows
from hierjax.data.holdout.groups import Split, configured_groups, find_groups
from hierjax.data.holdout.identities import contents_of, hash_of, identities
from hierjax.data.holdout.partition import Past, Rules, partition
from hierjax.unknown.fitting import unseen_share
from tests.photos import scene


def of_rows(table, labels, kinds=(), keys=None):
    rows = Rows.of(table, kinds)
    return Split(identities(contents_of(rows), None, labels), rows, keys, np.asarray(labels))


def of_pictures(images, labels):
    found = identities((hash_of(np.asarray(image)) for image in images), None, labels)
    sketches = pictures.Pictures(lambda: pictures.sketch_each(images.__getitem__, len(images)))
    return Split(found, sketches, None, np.asarray(labels))


def assert_groups(split, truth):
    pairs = set(zip(find_groups(split).ids.tolist(), np.asarray(truth).tolist(), strict=True))
    assert len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


EDITS = {
    "a copy": lambda image, rng: image.copy(),
    "resized": lambda image, rng: image.resize((40, 40)),
    "mirrored": lambda image, rng: ImageOps.mirror(image),
    "darker": lambda image, rng: ImageEnhance.Brightness(image).enhance(0.8),
    "shifted": lambda image, rng: image.crop((*(at := rng.integers(0, 5, 2)), *(at + 60))),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_picture_joins_its_original_and_no_other(edit):
    rng, originals = np.random.default_rng(0), [scene(number) for number in range(60)]
    images = originals + [EDITS[edit](image, rng) for image in originals[:30]]
    truth = np.arange(90) % 60
    assert_groups(of_pictures(images, truth % 3), truth)


def test_the_frames_of_a_long_pan_are_one_group():
    wide = [scene(number, size=128) for number in range(12)]
    frames = [image.crop((x, 0, x + 96, 96)) for image in wide for x in range(30)]
    truth = np.arange(len(frames)) // 30
    assert_groups(of_pictures(frames, truth % 2), truth)


def test_blank_pictures_of_other_colours_are_not_alike():
    images = [Image.new("RGB", (20, 20), (number, 90, 30)) for number in range(30)]
    assert_groups(of_pictures(images, [0] * 30), range(30))


@pytest.mark.parametrize(("count", "width"), [(100, 6), (100, 400), (1500, 32)])
def test_repeated_measurements_are_joined(count, width):
    """The last has more rows of one label than are compared with one another."""
    rng, truth = np.random.default_rng(0), np.arange(3 * count) // 3
    table = rng.normal(size=(count, width))[truth] + 0.02 * rng.normal(size=(3 * count, width))
    assert_groups(of_rows(table, truth % 2), truth)


def independent_rows(kind, rng, count=1500):
    codes = rng.integers(0, 10, (count, 3))
    return {
        "one column": rng.normal(size=(count, 1)).round(2),
        "a plane": rng.normal(size=(count, 2)),
        "an embedding": rng.normal(size=(count, 64)),
        "flags": rng.integers(0, 2, (count, 4)),
        "one-hot": np.eye(10)[codes].reshape(count, -1),
        "flags and an age": np.c_[codes < 3, rng.integers(18, 90, count)],
    }[kind]


@pytest.mark.parametrize(
    "kind", ["one column", "a plane", "an embedding", "flags", "one-hot", "flags and an age"]
)
def test_rows_that_agree_by_chance_are_not_joined(kind):
    table = independent_rows(kind, np.random.default_rng(0))
    assert_groups(of_rows(table, np.arange(len(table)) % 3), range(len(table)))


def test_a_table_of_codes_that_was_pasted_twice_is_joined_whatever_the_labels():
    table = np.unique(np.random.default_rng(0).integers(0, 3, (300, 9)), axis=0)
    truth = np.tile(np.arange(len(table)), 2)
    assert_groups(of_rows(table[truth], np.arange(len(truth)) % 4), truth)


def test_texts_that_differ_in_case_and_punctuation_are_joined():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in rng.integers(0, 500, 8)) for _ in range(100)]
    table = np.array([*texts, *(f"{text.upper()}!" for text in texts[:40])], object)[:, None]
    truth = np.arange(140) % 100
    assert_groups(of_rows(table, truth % 2, ["text"]), truth)


def test_a_row_has_one_digest_whether_it_is_dense_or_sparse():
    table = sparse.random_array((50, 400), density=0.02, rng=np.random.default_rng(0)).tocsr()
    digests = contents_of(Rows.of(table))
    np.testing.assert_array_equal(digests, contents_of(Rows.of(table.toarray())))
    assert len(set(digests)) == 50


def test_groups_by_column_or_by_regular_expression():
    paths = ["owl/site1_a.jpg", "cod/site1_b.jpg", "owl/site2_a.jpg"]
    by_column = configured_groups("Site", {"site": ["North", "north", 7.0]}, paths)
    for keys in (by_column, *(configured_groups(x, {}, paths) for x in (r"site\d", r"/(.*)_"))):
        assert keys[0] == keys[1] != keys[2]
    with pytest.raises(InputError, match=r"does not match 'cod/site1_b.jpg'.*columns 'site'"):
        configured_groups("owl", {"site": [1, 2, 3]}, paths)


@pytest.mark.parametrize("seed", range(10))
def test_a_draw_keeps_groups_whole_and_a_group_of_each_label(seed):
    rng = np.random.default_rng(seed)
    groups = np.unique(rng.integers(0, 150, 400), return_inverse=True)[1]
    labels = rng.integers(0, 30, 150)[groups]
    kept, held = hold_out(labels, 0.2, seed, groups)
    assert not set(groups[kept]) & set(groups[held])
    assert set(labels[kept]) == set(labels)
    assert 0.1 < len(held) / 400 < 0.3


def test_of_two_sites_the_smaller_is_held_out_and_one_site_is_refused():
    labels, sites = np.arange(100) % 4, (np.arange(100) >= 70).astype(int)
    for seed in range(4):
        assert hold_out(labels, 0.2, seed, sites)[1].tolist() == list(range(70, 100))
    with pytest.raises(InputError, match=r"1 group.*config\.data\.group"):
        hold_out(labels, 0.2, 0, 0 * sites)


def test_the_share_of_lone_examples_estimates_that_of_unseen_classes():
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 3001)
    labels = rng.choice(3000, 3000, p=shares / shares.sum())
    true = 1 - shares[np.unique(labels)].sum() / shares.sum()
    assert unseen_share(labels, np.arange(3000)) == pytest.approx(true, abs=0.02)
    in_bursts = unseen_share(np.repeat(labels, 3), np.arange(9000) // 3)
    assert in_bursts == pytest.approx(unseen_share(labels, np.arange(3000)))


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_no_history_of_changes_scores_a_trained_example(seed, has_names):
    rng = np.random.default_rng(seed)

    def new(count):
        rows = rng.integers(1, 2**63, (count, 3)).astype(np.uint64)
        return np.c_[rows[:, 0], rows[:, 1] * np.uint64(has_names), rows[:, 2] % np.uint64(3)]

    pool, who = new(80), np.arange(80)  # `who` is the truth, which the code never sees.
    divided = partition(Split(pool), None, Rules())
    held = set(who[divided.evaluation])
    for _ in range(4):
        rows = rng.permutation(len(pool))[:-3]
        copied = divided.train[:2]
        pool = np.concatenate([pool[rows], new(3), pool[copied]])
        who = np.concatenate([who[rows], who.max() + 1 + np.arange(3), who[copied]])
        pool[0, 2] += 1  # Relabelled.
        if has_names:
            pool[1, 0], pool[2, 1] = new(1)[0, :2]  # Edited, and renamed.
        divided = partition(Split(pool), None, Rules(), Past(divided.record))
        held &= set(who)
        assert sorted(who[divided.evaluation]) == sorted(held)
        assert not held & set(who[divided.train])
        assert divided.changes


def test_rows_that_repeat_by_chance_keep_their_numbers_on_each_side():
    table = np.tile([[0], [1]], (20, 1))
    first = partition(of_rows(table, table[:, 0]), None, Rules())
    shuffled = np.random.default_rng(0).permutation(table)
    again = partition(of_rows(shuffled, shuffled[:, 0]), None, Rules(), Past(first.record))
    assert shuffled[again.evaluation].tolist() == table[first.evaluation].tolist()
    assert (len(again.evaluation), again.changes) == (8, [])


def test_a_given_split_loses_its_copies_and_its_trained_groups_unless_it_is_kept():
    rng = np.random.default_rng(0)
    table, keys = rng.normal(size=(130, 16)), np.arange(1, 131, dtype=np.uint64)
    table[100:105], table[105:110], keys[110:115] = table[:5], table[5:10] + 0.01, keys[10:15]
    labels = np.zeros(130, int)
    train, given = (of_rows(table[x], labels[x], keys=keys[x]) for x in np.s_[:100, 100:])
    divided = partition(train, given, Rules())
    assert (divided.evaluation.tolist(), divided.left_out) == (list(range(15, 30)), 15)
    whole = partition(train, given, Rules(keep_copies=True))
    assert whole.is_copy.tolist() == [True] * 15 + [False] * 15
    with pytest.raises(InputError, match="keep_copies=True"):
        partition(train, of_rows(table[:100][::-1], labels[:100]), Rules())


@pytest.mark.parametrize("seed", range(5))
def test_a_chain_of_runs_never_scores_what_any_of_them_trained_on(seed):
    table, trained, record = np.random.default_rng(seed).normal(size=(200, 8)), set(), None
    for first, last in [(0, 100), (50, 150), (0, 200)]:
        split = of_rows(table[first:last], np.arange(first, last) % 4)
        divided = partition(split, None, Rules(seed=seed + first), Past(donor=record))
        assert len(divided.evaluation) == (last - first) // 5
        assert not trained & set(first + divided.evaluation)
        trained |= set(first + divided.train)
        record = divided.record


@pytest.mark.parametrize("times", [2, 3])
def test_a_survey_that_was_pasted_again_is_joined_although_rows_could_agree_by_chance(times):
    answers = np.tile(np.random.default_rng(0).integers(0, 2, (120, 10)), (times, 1))
    truth = np.unique(answers, axis=0, return_inverse=True)[1]
    assert_groups(of_rows(answers, np.arange(len(answers)) % 4), truth)


def test_a_few_long_still_bursts_are_joined():
    rng, truth = np.random.default_rng(0), np.arange(300) % 6
    frames = rng.normal(size=(6, 64))[truth] + 0.05 * rng.normal(size=(300, 64))
    assert_groups(of_rows(frames, truth % 2), truth)


def test_a_run_whose_hold_out_is_gone_draws_no_other():
    table, labels = np.random.default_rng(0).normal(size=(60, 5)), np.arange(60) % 3
    past = Past(partition(of_rows(table, labels), None, Rules()).record)
    with pytest.raises(InputError, match="None of the examples that the run held out"):
        partition(of_rows(table.round(3), labels), None, Rules(), past)
