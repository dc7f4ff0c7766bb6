import base64
import io
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hctnet_ray.reporting.canvas import pen, styled
from hctnet_ray.reporting.examples import choose_examples, examples_picture
from hctnet_ray.reporting.matrices import draw_matrices
from hctnet_ray.reporting.picture import short_names
from hctnet_ray.reporting.results import Example
from hctnet_ray.reporting.search_figures import importance, search_pictures


def test_examples_are_the_typical_right_answer_and_the_worst_error():
    p = np.array([0.99, 0.6, 0.8, 0.4, 0.1, 0.3])
    test = pd.DataFrame({"label": list("AAAAAB"), "prediction": list("AAABBB"), "p_A": p, "p_B": 1 - p})
    assert choose_examples(test.set_axis(range(10, 16)), ["A", "B"]).index.tolist() == [12, 15, 14]
    assert choose_examples(test[["label", "prediction"]], ["A", "B"]).empty


def test_evidence_is_coloured_where_it_lies_and_the_plain_scan_stays():
    evidence = np.zeros((500, 1000))
    evidence[:250, 500:] = 1
    example = Example(np.full((500, 1000), 80, np.uint8), "A", {"A": 0.25, "B": 0.75}, evidence)
    svg = examples_picture("net", [example]).svg
    plain, drawn = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(data))))
        for data in re.findall(r'base64,([^"]+)', svg)
    )
    assert (plain == 80).all()
    assert drawn[50, 330, 0] > 150 > drawn[50, 330, 2]
    assert np.abs(drawn[170, 110].astype(int) - 80).max() < 3
    assert "Wrong" in svg and "75.0%" in svg


@pytest.fixture
def trials():
    rng = np.random.default_rng(0)
    lr = 10 ** rng.uniform(-5, -2, 24)
    settings = {
        "lr": lr,
        "depth": rng.integers(2, 9, 24),
        "flip": rng.random(24) < 0.5,
        "patience": [None, 3] * 12,
    }
    outcome = {"score": 0.9 - 0.1 * (np.log10(lr) + 3.5) ** 2, "epochs": 3, "status": "completed"}
    return pd.DataFrame({"trial": range(24), **settings, **outcome, "seconds": range(24)})


def test_importance_finds_the_one_setting_that_matters(trials):
    assert importance(trials, ["lr", "depth", "flip", "patience"])["lr"] > 0.7


def test_a_search_without_scores_is_drawn_with_undefined_importance(trials):
    with styled():
        settings, progress = search_pictures("net", trials.assign(score=None, status="out of memory"))
    assert "24 out of memory" in settings.note
    assert all(f">{name}<" in settings.svg for name in ("lr", "depth", "flip", "patience"))
    assert "undefined" in progress.svg


def test_fifty_methods_get_fifty_different_lines():
    assert len({str(pen(index)) for index in range(50)}) == 50


def test_long_names_that_differ_in_the_middle_get_different_labels():
    names = [f"macular degeneration, {kind}, with subretinal fluid" for kind in ("dry", "wet")]
    dry, wet, other = short_names([*names, "normal"], 22)
    assert "dry" in dry and "wet" in wet and other == "normal" and len(dry) <= 22


@pytest.mark.parametrize(("name", "points"), [("MACULAR HOLE ON OCT", 106), ("黄斑" * 6, 108)])
def test_a_matrix_leaves_room_for_wide_letters(name, points):
    svg = draw_matrices({"Fold 0": (np.eye(2), np.eye(2))}, [name, "b"], str)
    assert float(re.search(r"translate\(([\d.]+) ", svg)[1]) > points + 5
