import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hctnet_ray.config.data import SplitSettings
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.layouts import read_layout
from hctnet_ray.data.splits import inner_splits, make_splits
from hctnet_ray.data.tables import write_csv
from hctnet_ray.errors import InputError

ROLES = ("train", "validation", "test")
seeded = settings(max_examples=40, derandomize=True, database=None, deadline=None)


def dataset_of(patients, **columns):
    """`patients` has a string for each patient, with a letter for the class of each scan."""
    rows = [
        (f"{patient:03}/{scan}.png", f"p{patient:03}", label)
        for patient, labels in enumerate(patients)
        for scan, label in enumerate(labels)
    ]
    table = pd.DataFrame(rows, columns=["image", "patient", "label"])
    number = table["patient"].str[1:].astype(int)
    return Dataset(Path(), table.assign(**{name: number.map(of).astype(str) for name, of in columns.items()}))


def even(**columns):
    return dataset_of(["aa", "bb"] * 20, **columns)


def split(dataset, seed=0, **chosen):
    return make_splits(dataset, SplitSettings(**chosen), seed)


def assert_sound(dataset, splits, together="patient"):
    for fold in range(splits.folds):
        parts = [dataset.table.iloc[splits.rows(fold, role)] for role in ROLES]
        assert sum(map(len, parts)) == len(dataset)
        assert sum(part[together].nunique() for part in parts) == dataset.table[together].nunique()
        for role, part in zip(ROLES, parts, strict=True):
            empty = fold == splits.refit and role == "validation"
            assert set(part["label"]) == (set() if empty else set(dataset.classes))


@st.composite
def cohorts(draw, least):
    """At least `least` patients in each class, of very unequal size, and others under several classes."""
    classes = "abcd"[: draw(st.integers(2, 4))]
    own = [label * draw(st.sampled_from([1, 1, 2, 9, 60])) for label in classes for _ in range(least)]
    mixed = draw(st.lists(st.text(classes, min_size=1, max_size=12), max_size=15))
    return dataset_of(draw(st.permutations(own + mixed)))


@seeded
@given(st.data(), st.tuples(*[st.integers(1, 3)] * 3), st.integers(-5, 2**40))
def test_any_rotation_is_sound_and_gives_each_scan_each_role_equally_often(data, ratio, seed):
    dataset = data.draw(cohorts(sum(ratio)))
    splits = split(dataset, seed, folds=sum(ratio), ratio=":".join(map(str, ratio)))
    assert_sound(dataset, splits)
    for role, times in enumerate(ratio):
        assert ((splits.roles == role).sum(axis=0) == times).all()


@seeded
@given(cohorts(5), st.integers(0, 99))
def test_the_order_of_rows_does_not_matter(dataset, seed):
    order = np.random.default_rng(seed).permutation(len(dataset))
    shuffled = Dataset(Path(), dataset.table.iloc[order].reset_index(drop=True))
    assert (split(shuffled, seed).roles == split(dataset, seed).roles[:, order]).all()


@seeded
@given(cohorts(12), st.integers(0, 99))
def test_the_held_out_patients_do_not_depend_on_the_number_of_folds(dataset, seed):
    few, many = (split(dataset, seed, folds=folds, holdout=0.2, refit=True) for folds in (2, 4))
    assert_sound(dataset, many)
    assert (few.refit, many.refit, many.folds) == (2, 4, 5)
    assert len({tuple(s.rows(fold, "test")) for s in (few, many) for fold in range(s.folds)}) == 1


def test_large_patients_are_held_out_as_often_as_small_ones():
    dataset = dataset_of(["a" * 12, "b" * 12] + ["aa", "bb"] * 50)
    held = np.array([split(dataset, seed, holdout=0.2).roles[0] == 2 for seed in range(60)])
    assert held[:, :24].mean() == pytest.approx(0.2, abs=0.08)
    np.testing.assert_allclose(held.mean(axis=1), 0.2, atol=0.05)


def test_a_seed_gives_the_same_folds_on_every_machine_and_another_seed_others():
    dataset = dataset_of(["a" * (1 + n % 3) for n in range(8)] + ["b", "ab", "bb", "b"])
    first = ~dataset.table["patient"].duplicated().to_numpy()
    tested_in = [(split(dataset, seed, folds=3).roles == 2).argmax(axis=0)[first].tolist() for seed in (0, 1)]
    assert tested_in[0] == [0, 0, 0, 1, 2, 1, 1, 2, 0, 2, 1, 2]
    assert tested_in[1] != tested_in[0]


def test_patients_who_share_a_scan_or_a_site_stay_together():
    dataset = even(group=lambda n: (n + 1) // 2 if n < 6 else n, Site=lambda n: n // 2)
    splits = split(dataset, group_by="site")
    assert_sound(dataset, splits, "group")
    assert_sound(dataset, splits, "Site")


def test_inner_folds_leave_the_outer_test_rows_alone():
    dataset = even(site=lambda n: n // 4)
    outer = split(dataset, group_by="site")
    inner = inner_splits(dataset, outer, 2, 3, seed=0)
    assert_sound(dataset, inner, "site")
    assert ((inner.roles == 2) == (outer.roles[2] == 2)).all()
    assert ((inner.roles == 1).sum(axis=0) == (outer.roles[2] != 2)).all()


@pytest.mark.parametrize(
    ("dataset", "chosen", "message"),
    [
        (dataset_of(["a"] * 9 + ["b" * 30] * 4), {}, "class 'b' has too few patients: 4,"),
        (even(site=lambda n: n // 20), {"group_by": "site"}, "20 in 2 inseparable site groups"),
        (dataset_of(["a"] * 9), {}, "All scans have the class 'a'"),
        (even(), {"folds": 2}, "Use 3 or more folds"),
        (even(), {"ratio": "1:1:8"}, "Use 10 folds"),
        (even(), {"group_by": "site"}, "has only the columns"),
        (even(site=lambda n: "x" * n), {"group_by": "site"}, "'site' is empty for '000/0.png'"),
        (even(f=lambda n: n % 2), {"fold_column": "f"}, "names 2 folds"),
        (even(f=lambda n: n % 4), {"fold_column": "f"}, "leave the class '.' out of the"),
        (even(f=lambda n: "test" if n else 1), {"fold_column": "f"}, "have '1' beside roles"),
        (even(f=lambda n: "train"), {"fold_column": "f"}, "out of the test partition"),
        (even(f=lambda n: n % 5, group=lambda n: n or 1), {"fold_column": "f"}, "leak.*share a scan"),
        (even(f=lambda n: n % 5, s=lambda n: n // 2), {"fold_column": "f", "group_by": "s"}, "leak.*or a s"),
    ],
)
def test_folds_that_cannot_be_sound_are_refused(dataset, chosen, message):
    with pytest.raises(InputError, match=message):
        split(dataset, **chosen)


def test_a_ratio_may_be_in_percent():
    assert (split(even(), ratio="60:20:20").roles == split(even()).roles).all()


def test_a_fold_column_names_the_test_patients():
    dataset = dataset_of(["a", "b"] * 11, Fold=lambda n: n // 2 + 1)
    splits = split(dataset, fold_column="fold")
    assert_sound(dataset, splits)
    assert [splits.rows(fold, "test").tolist() for fold in range(11)] == [[n, n + 1] for n in range(0, 22, 2)]


def test_a_given_test_set_is_kept_and_validation_comes_from_the_rest():
    dataset = even(subset=lambda n: "Test" if n < 10 else "train")
    splits = split(dataset, fold_column="split", refit=True)
    assert_sound(dataset, splits)
    assert [len(splits.rows(0, role)) for role in ROLES] == [48, 12, 20]
    assert (splits.rows(0, "test") == np.arange(20)).all()
    assert splits.refit == 1


def test_a_written_split_can_be_brought_back_in_any_order(tmp_path):
    made = split(even(), folds=11, holdout=0.2, refit=True)
    write_csv(made.frame(even()).iloc[::-1, ::-1], tmp_path / "splits.csv")
    assert (split(even(), seed=9, table=str(tmp_path / "splits.csv")).roles == made.roles).all()


def test_a_table_of_folds_is_checked_for_leaks_and_gaps(tmp_path):
    frame, path = split(even()).frame(even()), tmp_path / "splits.csv"
    frame.loc[0, "fold_3"] = next(role for role in ROLES if role != frame.loc[1, "fold_3"])
    write_csv(frame, path)
    with pytest.raises(InputError, match=r"leak: scans of the patients 'p000' .* of fold 3"):
        split(even(), table=str(path))
    write_csv(frame[1:], path)
    with pytest.raises(InputError, match=r"no fold for '000/0\.png'"):
        split(even(), table=str(path))


def test_folds_may_be_given_by_patient(tmp_path):
    path = tmp_path / "folds.csv"
    path.write_text("Patient ID;Fold\n" + "".join(f"P{n:03};{n % 5}\n" for n in range(40)))
    assert split(even(), table=str(path)).rows(1, "test")[:4].tolist() == [2, 3, 12, 13]
    path.write_text(path.read_text() + "p000;1\n")
    with pytest.raises(InputError, match="puts 'p000' in two places"):
        split(even(), table=str(path))


def test_all_of_oct2017_is_balanced_in_scans_and_in_patients(real_data):
    names = pd.Series(gzip.decompress((real_data / "kermany-v3-names.txt.gz").read_bytes()).decode().split())
    layout = read_layout(names)
    table = pd.DataFrame({"image": names, "patient": layout["named"], "label": layout["label"]})
    assert table["patient"].nunique() == 5420
    splits = split(Dataset(Path(), table), folds=10, ratio="8:1:1")
    tested = table.assign(fold=(splits.roles == 2).argmax(axis=0)).groupby(["label", "fold"])["patient"]
    for counts in (tested.size().unstack(), tested.nunique().unstack()):
        np.testing.assert_allclose(counts.div(counts.sum(axis=1), axis=0), 0.1, rtol=0.05)
