import pandas as pd
import pytest

import hctnet_ray
from hctnet_ray.data.phantoms import write_phantoms
from hctnet_ray.storage.remote import Remote


def test_every_command_takes_a_study_on_s3(s3, trained, hctnet, phantom_folder, tiny, tmp_path, monkeypatch):
    def on_a_new_machine(*arguments):
        monkeypatch.setenv("HCTNET_CACHE", str(tmp_path / f"cache{len(list(tmp_path.iterdir()))}"))
        status, printed = hctnet(*arguments)
        assert status == 0, printed
        return printed

    study = hctnet_ray.cross_validate(phantom_folder, s3, quiet=True, **tiny)
    stored = Remote.of(s3).files()
    assert {"report.html", "splits.csv", "models/hctnet/fold_2/model.json"} <= set(stored)
    assert not any("checkpoints" in name for name in stored)

    on_a_new_machine("cv", phantom_folder, "--out", s3, "--config", f"{s3}/study.yaml")
    assert len(trained) == 3
    assert s3 in on_a_new_machine("report", s3, "--metric", "os")
    assert b'"os"' in (Remote.of(s3) / "summary.json").read()

    new = write_phantoms(tmp_path / "new", patients_per_class=3, scans_per_patient=1, size=(96, 160), seed=9)
    expected = hctnet_ray.load_model(study.folder).predict(new).filter(like="p_")
    for source in (s3, f"{s3}/models/hctnet"):
        on_a_new_machine("predict", source, new, "--out", tmp_path / "answers.csv")
        assert pd.read_csv(tmp_path / "answers.csv").filter(like="p_").to_numpy() == pytest.approx(
            expected.to_numpy(), abs=1e-4
        )
    on_a_new_machine("export", s3, "--fold", 0, "--out", tmp_path / "model.onnx")
    on_a_new_machine("evaluate", s3, new, "--independent-ids", "--out", f"{s3} 2")
    on_a_new_machine("report", f"{s3} 2")
    on_a_new_machine("compare", f"{s3}/predictions/hctnet.parquet", "--out", f"{s3} 3")
    assert all("report.html" in Remote.of(f"{s3} {number}").files() for number in (2, 3))
    options = ["--preset", "small", "--folds", 3, "--epochs", 1, "--independent-ids"]
    on_a_new_machine("cv", new, "--init-from", s3, "--out", tmp_path / "tuned", *options)

    status, printed = hctnet("cv", phantom_folder, "--out", s3, "--config", f"{s3}/study.yaml", "--seed", 5)
    assert (status, f"{s3} holds the results of a different study" in printed) == (2, True)


def test_other_results_in_a_bucket_are_kept(s3, hctnet, phantom_folder):
    (Remote.of(s3) / "report.html").write(b"mine")
    (Remote.of(s3) / "runs/mine/events").write(b"mine")
    assert "would be overwritten" in hctnet("cv", phantom_folder, "--out", s3)[1]
    assert "holds no study" in hctnet("report", s3)[1]
    assert "holds no trained model" in hctnet("predict", s3, phantom_folder)[1]
    assert sorted(Remote.of(s3).files()) == ["report.html", "runs/mine/events"]


@pytest.mark.parametrize("command", ["features", "inspect", "export"])
def test_an_address_is_never_taken_for_a_local_path(hctnet, phantom_folder, command):
    status, printed = hctnet(command, phantom_folder, "--out", "s3://bucket/out.csv")
    assert (status, "must be a path on this machine" in printed) == (2, True)
