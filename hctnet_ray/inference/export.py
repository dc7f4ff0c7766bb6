"""A network or an ensemble as ONNX, with the preprocessing and a model card beside it."""

import json
import logging
import os
import shutil
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from hctnet_ray import preprocessing
from hctnet_ray.config.input import InputSettings
from hctnet_ray.data import phantoms
from hctnet_ray.errors import InputError, StudyError
from hctnet_ray.files import local_path, logging_only_to, replacing, write_text
from hctnet_ray.inference.card import model_card
from hctnet_ray.inference.choice import Fold, find_method, find_network, saved_in
from hctnet_ray.inference.model import TrainedModel, load_model
from hctnet_ray.inference.sources import Scan
from hctnet_ray.methods.network import NetworkModel
from hctnet_ray.runs.calibration import FLOOR
from hctnet_ray.runs.description import NOTICE, read_entry

PACKAGE = "hctnet_preprocessing"
TOLERANCE = 1e-4
MOST_BYTES = 2**31 - 2**26  # an ONNX file is one protocol buffer
USAGE = f"""\
import json, os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or onnxruntime reports its use to Microsoft
import onnxruntime
from {PACKAGE} import prepare
from {PACKAGE}.decode import decode

session = onnxruntime.InferenceSession({{name}})
about = session.get_modelmeta().custom_metadata_map
pixels, _ = prepare(decode("scan.png"), int(about["height"]), int(about["width"]), about["crop"])
(probabilities,) = session.run(None, dict(scans=pixels[None]))
print(dict(zip(json.loads(about["classes"]), probabilities[0].tolist())))"""


@dataclass(frozen=True)
class Export:
    path: Path
    model: str
    difference: float
    """The largest between a probability from onnxruntime and the same from `predict`."""


class _Graph(nn.Module):
    """(batch, height, width) uint8 → (batch, classes)."""

    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        networks = [member.model for member in model.members if isinstance(member.model, NetworkModel)]
        self.classifiers = [network.classifier for network in networks]
        self.members, self.temperatures = nn.ModuleList(self.classifiers), model.temperatures

    def forward(self, scans: Tensor) -> Tensor:
        pixels, answers = scans.unsqueeze(1).float() / 255, []
        for classifier, temperature in zip(self.classifiers, self.temperatures, strict=True):
            answers.append((classifier.probabilities(pixels).clamp(min=FLOOR).log() / temperature).softmax(1))
        return torch.stack(answers).mean(0)


def export(
    source: str | Path,
    out: str | Path,
    *,
    method: str | None = None,
    fold: Fold = None,
    calibrated: bool = True,
    factory: str | None = None,
) -> Export:
    """Write the model that `load_model` gives for the same arguments as the ONNX file `out`.

    Nothing is written unless onnxruntime gives the same probabilities as torch.
    """
    path = local_path(out)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"--out must name a file that ends in .onnx, not {out}.")
    card = path.with_name(f"{path.name}.md")
    for file in path, card:
        if file.exists() and NOTICE.encode() not in file.read_bytes():
            raise InputError(f"{file} is no earlier export, and would be lost. Use another --out.")
    _require_network(source, method)
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("Export needs the onnx extra. In a clone of hctnet-ray: pip install '.[onnx]'")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import; without it, Microsoft is contacted
    model = load_model(source, method=method, fold=fold, calibrated=calibrated, factory=factory, device="cpu")
    graph, (size, *other_sizes) = _Graph(model).eval(), {member.entry.input for member in model.members}
    if other_sizes or sum(tensor.nbytes for tensor in graph.state_dict().values()) > MOST_BYTES:
        why = "take inputs of different sizes" if other_sizes else "are past ONNX's limit of 2 GB"
        raise InputError(f"The networks in {model.folder} {why}. Export one of them with --fold.")
    package = _package_beside(path)
    scans = _trial_scans()
    pixels = np.stack([preprocessing.prepare(scan, size.height, size.width, size.crop)[0] for scan in scans])
    expected = model.answer([Scan("trial", array=scan) for scan in scans]).by_member.mean(0)
    with replacing(path) as temporary:
        _write(graph, pixels[:2], _metadata(model, size), temporary)
        difference = _difference(temporary, pixels, expected)
        if not difference <= TOLERANCE:
            raise StudyError(
                f"The exported model's probabilities differ from torch's by {difference:.2g}, so it was not "
                "written. Does the network branch on its input, or draw random numbers?"
            )
    shutil.copytree(
        preprocessing.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )
    usage = USAGE.format(name=json.dumps(path.name, ensure_ascii=False))
    write_text(card, model_card(str(model), [member.folder for member in model.members], usage))
    return Export(path, str(model), difference)


def _require_network(source: str | Path, method: str | None) -> None:
    entry = read_entry(saved_in(find_method(source, method))[0])
    if not entry.is_network:
        offer = f"export --method {best.name}" if (best := find_network(source)) else "train a network"
        raise InputError(
            f"{entry.method} uses hand-crafted features, which ONNX cannot compute, so it cannot be "
            f"exported. Use it through `hctnet predict`, or {offer}."
        )


def _package_beside(path: Path) -> Path:
    """Earlier exports in the folder share the copy, so it must keep giving their pixels."""
    package = path.with_name(PACKAGE)
    start = package / "__init__.py"
    if start.exists() and f"\nREVISION = {preprocessing.REVISION} " not in start.read_text(encoding="utf-8"):
        raise InputError(f"{package} is another version's, which earlier exports need. Use another folder.")
    return package


def _trial_scans() -> Sequence[np.ndarray]:
    """Synthetic, since a model's folder holds no scan."""
    rng = np.random.default_rng(0)
    drawn = [phantoms.draw(label, rng)[0] for label in phantoms.CLASSES * 2]
    return [*drawn, rng.integers(0, 256, drawn[0].shape, np.uint8)]


def _metadata(model: TrainedModel, size: InputSettings) -> dict[str, str]:
    return {
        "classes": json.dumps(model.classes),
        "height": str(size.height),
        "width": str(size.width),
        "crop": size.crop,
        "preprocessing": str(preprocessing.REVISION),
        "model": str(model),
        "notice": NOTICE,
    }


def _write(graph: _Graph, example: np.ndarray, metadata: dict[str, str], path: Path) -> None:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    with ExitStack() as quiet:  # the exporter warns of its own internals
        quiet.enter_context(warnings.catch_warnings(action="ignore"))
        quiet.enter_context(logging_only_to(logging.getLogger("torch.onnx"), logging.NullHandler()))
        try:
            program = torch.onnx.export(
                graph,
                (torch.from_numpy(example),),
                input_names=["scans"],
                output_names=["probabilities"],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(f"torch cannot export this network: {cause}") from None
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    program.model.metadata_props.update(metadata)
    program.save(path, external_data=False)


def _difference(path: Path, pixels: np.ndarray, expected: np.ndarray) -> float:
    """At two batch sizes, neither of them the one that was traced."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    found = [session.run(None, {"scans": part})[0] for part in (pixels[:1], pixels[1:])]
    return float(np.abs(np.concatenate(found) - expected).max())
