import cv2
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from torch import nn

from hctnet_ray import cross_validate, load_model
from hctnet_ray.data.phantoms import draw
from hctnet_ray.inference import evidence
from hctnet_ray.models.classifier import ScanClassifier
from hctnet_ray.preprocessing import project
from hctnet_ray.study.examples import read_examples


def test_the_evidence_falls_on_the_lesion_far_more_often_than_chance(study):
    model, rng, hits, chances = load_model(study.folder), np.random.default_rng(2), [], []
    for label in ("DRUSEN", "FLUID") * 12:
        scan, lesion = draw(label, rng, (96, 160))
        near = cv2.dilate(lesion.astype(np.uint8), np.ones((7, 7))) > 0
        explanation = model.explain(scan)
        assert explanation.evidence.shape == explanation.attention.shape == scan.shape
        assert 0 < explanation.transformer_weight < 1
        hits.append(near.flat[explanation.evidence.argmax()])
        chances.append(near[project(np.ones((1, 1)), scan, "retina") > 0].mean())
    assert np.mean(hits) > max(0.5, 4 * np.mean(chances))


def from_timm(name, **sizes):
    return lambda: timm.create_model(name, num_classes=3, in_chans=1, **sizes)


@pytest.mark.parametrize(
    ("build", "cells"),
    [
        (from_timm("test_resnet"), 8),
        (from_timm("test_convnext"), 8),
        (from_timm("test_vit", img_size=64), 4),
        (
            from_timm(
                "swin_tiny_patch4_window7_224", img_size=64, embed_dim=8, depths=(1, 1), num_heads=(1, 2)
            ),
            16,
        ),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(64 * 64, 3)), 64),
    ],
)
def test_any_network_has_a_map(build, cells):
    torch.manual_seed(0)
    classifier, scans = ScanClassifier(build(), [0.5], [0.2]).eval(), torch.rand(2, 1, 64, 64)
    maps = torch.stack([evidence._activation(classifier, scans, [target]) for target in range(3)])
    assert maps.shape == (3, 2, cells, cells)
    assert maps.std((2, 3)).max() > 0


def test_each_readable_scan_gets_its_own_picture(study, others, hctnet, tmp_path):
    (torn := tmp_path / "torn.png").write_text("no picture")
    files = [*sorted(others.glob("*/phantom000[01]/scan00.png")), torn]
    hctnet("predict", study.folder, *files, "--explain", tmp_path / "maps", "--out", tmp_path / "p.csv")
    table = pd.read_csv(tmp_path / "p.csv")
    assert sorted(path.name for path in (tmp_path / "maps").iterdir()) == table["picture"][:2].tolist()
    assert table["transformer_weight"].between(0, 1).tolist() == [True, True, False]
    picture = np.asarray(Image.open(tmp_path / "maps" / table["picture"][0])).astype(int)
    tinted = (picture[..., 0] - picture[..., 2] > 60).any(0)
    assert [part.any() for part in np.array_split(tinted, 3)] == [False, True, True]


def test_the_reports_examples_show_maps_that_are_computed_once(study, scans, options, trained, monkeypatch):
    monkeypatch.setattr(evidence, "explain", lambda *_: pytest.fail("computed again"))
    cross_validate(scans, study.folder, **options)
    assert all(e.evidence.shape == e.scan.shape for e in read_examples(study.folder, "hctnet"))
    assert "where the evidence for the answer lies" in study.report.read_text()


def test_a_network_without_a_map_keeps_its_report(phantom_folder, tiny, tmp_path, trained, monkeypatch):
    monkeypatch.setattr(evidence, "explain", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="no maps"):
        cross_validate(phantom_folder, tmp_path, quiet=True, **tiny | {"epochs": 1})
    assert {example.evidence for example in read_examples(tmp_path, "hctnet")} == {None}
