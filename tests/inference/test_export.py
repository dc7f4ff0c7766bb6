import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hctnet_ray import InputError, StudyError, export, load_model
from hctnet_ray.inference import export as exporting
from hctnet_ray.preprocessing import prepare
from hctnet_ray.preprocessing.decode import decode


def test_a_folds_onnx_file_gives_its_stored_test_predictions(study, scans, hctnet, tmp_path):
    path = tmp_path / "fold.onnx"
    assert hctnet("export", study.folder, "--fold", 2, "--no-calibration", "--out", path)[0] == 0
    import onnxruntime  # after `export` has turned its telemetry off

    stored = study.predictions("hctnet").query("fold == 2")
    pixels = np.stack([prepare(decode(scans / image), 48, 128, "retina")[0] for image in stored["image"]])
    (found,) = onnxruntime.InferenceSession(path).run(None, {"scans": pixels})
    np.testing.assert_allclose(found, stored.filter(regex="^p_"), atol=1e-4)
    assert exporting.NOTICE.encode() in path.read_bytes()  # by which it may be replaced
    assert b"hctnet_ray" not in path.read_bytes()  # nor any path of this machine


def test_the_documented_code_gives_the_ensembles_answer_without_this_package(study, others, tmp_path):
    export(study.folder, tmp_path / "model.onnx")
    scan = shutil.copy(min(others.rglob("*.png")), tmp_path / "scan.png")
    (code,) = re.findall(
        r"```python\n(import json.*?)\n```", (Path(__file__).parents[2] / "docs/export.md").read_text(), re.S
    )
    assert code in (tmp_path / "model.onnx.md").read_text()
    without = "import sys; sys.modules.update(hctnet_ray=None, torch=None, pandas=None, scipy=None)\n"
    done = subprocess.run(
        [sys.executable, "-c", without + code], cwd=tmp_path, capture_output=True, check=True
    )
    expected = load_model(study.folder).predict(scan).iloc[0]
    answer = ast.literal_eval(done.stdout.decode())
    assert answer == pytest.approx(
        {name: expected[f"p_{name}"] for name in ("DRUSEN", "FLUID", "NORMAL")}, abs=1e-4
    )


def test_a_graph_that_disagrees_with_torch_is_not_written(study, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting._Graph, "forward", lambda self, scans: scans[:, 0, :3].float().softmax(1))
    with pytest.raises(StudyError, match="differ from torch"):
        export(study.folder, tmp_path / "model.onnx", fold=0)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.md"])
def test_a_file_that_is_no_export_is_not_replaced(study, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        export(study.folder, tmp_path / "model.onnx")
    assert (tmp_path / name).read_text() == "mine"
