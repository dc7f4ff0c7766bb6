"""Measures a small study's models at work: flags, calibration, export, maps and fine-tuning.

    python benchmarks/inference.py KERMANY WORK [flags descriptor-flags export maps fine-tuning]

A fifth of the patients stay out of the study and act as new data. WORK keeps the studies for the next call.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import skimage.data

import hctnet_ray
from hctnet_ray.data import phantoms
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.preprocessing import project

SIZES = {"input.height": 48, "input.width": 128}


def study(data: Path, out: Path, **options) -> hctnet_ray.Study:
    return hctnet_ray.cross_validate(data, out, preset="small", folds=3, quiet=True, **options)


def divide(data: Path, work: Path) -> None:
    dataset = find_dataset(data)
    table = dataset.table.assign(image=f"{dataset.root}/" + dataset.table["image"])
    new = table["patient"].isin(table["patient"].drop_duplicates().sample(frac=0.2, random_state=0))
    # The same picture can lie under two patients.
    content = table["image"].map(lambda image: hash(Path(image).read_bytes()))
    new &= ~table["patient"].isin(table["patient"][content.isin(content[~new])])
    table[~new].to_csv(work / "source.csv", index=False)
    table[new].to_csv(work / "new.csv", index=False)
    print(
        f"{(~new).sum()} scans to study; {new.sum()} new ones, of {table['patient'][new].nunique()} patients"
    )


def flags(work: Path) -> None:
    truth = pd.read_csv(work / "new.csv").sort_values("image")["label"].to_numpy()
    for calibrated in False, True:
        model = hctnet_ray.load_model(work / "study", calibrated=calibrated)
        table = model.predict(work / "new.csv")
        p, right = table.filter(like="p_").to_numpy(), table["prediction"].to_numpy() == truth
        loss = -np.log(p[np.arange(len(p)), pd.Index(model.classes).get_indexer(truth)]).mean()
        print(f"{model}: accuracy {right.mean():.1%}, confidence {p.max(1).mean():.1%}, log loss {loss:.3f}")
    print(f"New scans flagged: {table['unfamiliar'].sum()} of {len(table)}")
    splits, flagged = pd.read_csv(work / "study" / "splits.csv"), 0
    for fold in range(3):
        images = splits["image"][splits[f"fold_{fold}"] == "test"]
        images = [work / image for image in images]
        flagged += hctnet_ray.load_model(work / "study", fold=fold).predict(images)["unfamiliar"].sum()
    print(f"Test scans flagged by their fold's model: {flagged} of {len(splits)}")
    other_pictures(model)


def other_pictures(model: hctnet_ray.TrainedModel) -> None:
    folder = Path(skimage.data.__path__[0])
    others = model.predict([*sorted(folder.glob("*.png")), *sorted(folder.glob("*.jpg"))])
    missed = [Path(image).name for image in others["image"][~others["unfamiliar"]]]
    print(f"scikit-image's pictures flagged: {others['unfamiliar'].sum()} of {len(others)}; missed: {missed}")
    noise = np.random.default_rng(0).integers(0, 256, (496, 512), np.uint8)
    odd = [skimage.data.retina(), 0 * noise, noise]
    print("Fundus photograph, blank, noise flagged:", model.predict(odd)["unfamiliar"].tolist())


def descriptor_flags(work: Path) -> None:
    pd.read_csv(work / "source.csv").sample(450, random_state=0).to_csv(work / "few.csv", index=False)
    study(work / "few.csv", work / "svm-study", methods="handcrafted-svm")
    model = hctnet_ray.load_model(work / "svm-study")
    print(f"{model}, new scans flagged: {model.predict(work / 'new.csv')['unfamiliar'].sum()}")
    other_pictures(model)


def export(work: Path) -> None:
    began = time.process_time()
    done = hctnet_ray.export(work / "study", work / "onnx" / "model.onnx")
    seconds = time.process_time() - began
    import onnxruntime

    from hctnet_ray.preprocessing import prepare
    from hctnet_ray.preprocessing.decode import decode

    images = pd.read_csv(work / "new.csv")["image"].tolist()
    pixels = np.stack([prepare(decode(image), 48, 128, "retina")[0] for image in images])
    (found,) = onnxruntime.InferenceSession(done.path).run(None, {"scans": pixels})
    expected = hctnet_ray.load_model(work / "study").predict(images).filter(like="p_").to_numpy()
    print(f"Export: {seconds:.0f} CPU s; largest difference {abs(found - expected).max():.1g}")


def maps(work: Path) -> None:
    """On synthetic scans, whose lesions are known. Chance is the lesions' share of what the network sees."""
    data = phantoms.write_phantoms(work / "phantoms", 36, 4)
    methods = ("hctnet", "glaucoma-cnn")
    study(data, work / "phantom-study", methods=methods, epochs=8, settings=SIZES)
    rng = np.random.default_rng(1)
    drawn = [phantoms.draw(label, rng) for label in ("DRUSEN", "FLUID") * 50]
    near = [cv2.dilate(mask.astype(np.uint8), np.ones((11, 11))) > 0 for _, mask in drawn]
    seen = [project(np.ones((1, 1)), scan, "retina") > 0 for scan, _ in drawn]
    print(f"Chance: {np.mean([mask[band].mean() for mask, band in zip(near, seen, strict=True)]):.0%}")
    for method in methods:
        model = hctnet_ray.load_model(work / "phantom-study", method=method)
        explanations = [model.explain(scan) for scan, _ in drawn]
        for kind in ("evidence", "attention")[: 1 + (method == "hctnet")]:
            hits = [mask.flat[getattr(e, kind).argmax()] for e, mask in zip(explanations, near, strict=True)]
            print(f"{method}: the {kind} peaks within 5 pixels of a lesion in {sum(hits)} of {len(hits)}")


def fine_tuning(work: Path) -> None:
    new = pd.read_csv(work / "new.csv")
    for seed in range(3):
        order = new["patient"].drop_duplicates().sample(frac=1, random_state=seed)
        data = work / f"hospital-{seed}.csv"
        new.set_index("patient").loc[order].head(100).to_csv(data)
        scores = []
        for name, options in ("scratch", {"settings": SIZES}), ("tuned", {"init_from": work / "study"}):
            options["settings"] = options.get("settings", {}) | {"report.examples": False}
            summary = study(data, work / f"{name}-{seed}", seed=seed, **options).summary
            metrics = summary.methods["hctnet"].metrics
            scores.append(f"{name} OA {metrics['oa'].mean:.1%} OS {metrics['os'].mean:.1%}")
        print(f"Draw {seed}: {', '.join(scores)}", flush=True)


def main() -> None:
    parts = {
        part.__name__.replace("_", "-"): part for part in (flags, descriptor_flags, export, maps, fine_tuning)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    if not (work / "study" / "report.html").exists():
        divide(arguments.data, work)
        study(work / "source.csv", work / "study", epochs=16, settings=SIZES)
    for name in arguments.parts:
        parts[name](work)


if __name__ == "__main__":
    main()
