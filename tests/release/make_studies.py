"""Stores small studies on synthetic scans, for later versions to open. Run it once, with a release installed.

    python tests/release/make_studies.py tests/release/format_1.tar.xz

`studies.json` in the archive holds the options of each study, and `*.csv` what its models answered.
"""

import json
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import hctnet_ray
from hctnet_ray.data.phantoms import write_phantoms

TINY = {
    "input.height": 32,
    "input.width": 64,
    "model.channels": 2,
    "model.growth": 2,
    "model.embedding": 8,
    "model.depth": 1,
    "train.batch_size": 4,
    "train.precision": "fp32",
}
SHARED = {"preset": "small", "folds": 3, "epochs": 3}
STUDIES = {
    "cv": SHARED
    | {
        "methods": "hctnet,handcrafted-mlp,hybrid",
        "final": "hctnet",
        "settings": TINY | {"noise.psnr": 20, "report.examples": False},
    },
    "tune": SHARED | {"trials": 3, "final": True, "settings": TINY | {"report.examples": False}},
    "tune-with-graphs": SHARED
    | {
        "epochs": 1,
        "trials": 2,
        "nested": True,
        "settings": TINY | {"report.examples": False, "train.cuda_graphs": True, "tune.inner_folds": 2},
    },
    "interrupted": SHARED | {"epochs": 40, "settings": TINY},
}
MODELS = {
    "hctnet": {"source": "cv", "method": "hctnet"},
    "handcrafted-mlp": {"source": "cv", "method": "handcrafted-mlp"},
    "hybrid": {"source": "cv", "method": "hybrid"},
    "final": {"source": "cv", "method": "hctnet", "fold": "final"},
    "tuned": {"source": "tune", "method": "hctnet"},
}


def interrupt(scans, out, options):
    """Stops a study as soon as one of its runs has stored a fifth epoch."""
    call = f"import hctnet_ray; hctnet_ray.cross_validate({str(scans)!r}, {str(out)!r}, **{options!r})"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    study = subprocess.Popen([sys.executable, "-c", call], stderr=subprocess.DEVNULL)
    while not any(path.name >= "epoch_000005" for path in out.glob("runs/*/checkpoints/epoch_*")):
        time.sleep(0.01)
    study.send_signal(signal.SIGINT)
    study.wait()


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(archive):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        scans = write_phantoms(root / "scans", patients_per_class=6, scans_per_patient=2, size=(64, 96))
        new = write_phantoms(root / "new", patients_per_class=2, scans_per_patient=1, size=(64, 96), seed=1)
        for name, options in STUDIES.items():
            if name == "interrupted":
                interrupt(scans, root / name, options)
            else:
                command = hctnet_ray.tune if "trials" in options else hctnet_ray.cross_validate
                command(scans, root / name, **options)
            for folder in ("logs", "tensorboard", "figures"):  # the first two name the machine
                shutil.rmtree(root / name / folder, ignore_errors=True)
            (root / name / "report.html").unlink(missing_ok=True)
        for name, choice in MODELS.items():
            model = hctnet_ray.load_model(**choice | {"source": root / choice["source"]})
            model.predict(new).drop(columns="image").to_csv(root / f"{name}.csv", index=False)
        (root / "studies.json").write_text(json.dumps({"studies": STUDIES, "models": MODELS}, indent=1))
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(root, ".", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
