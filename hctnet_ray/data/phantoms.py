"""Synthetic macular B-scans, for the demo and for tests that need a known answer.

They imitate the look of OCT, not its physics. A score on them says nothing about real eyes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from hctnet_ray.data.dataset import SYNTHETIC_MARK
from hctnet_ray.errors import InputError
from hctnet_ray.files import replacing, write_text

CLASSES = ("DRUSEN", "FLUID", "NORMAL")
SIZE = (192, 320)

# From the inner surface outwards: share of the retina's thickness, reflectivity, share lost at the fovea.
_LAYERS = np.array(
    [
        (0.10, 0.72, 0.9),  # nerve fibres
        (0.24, 0.42, 0.9),  # ganglion cells and inner plexiform layer
        (0.11, 0.24, 0.8),  # inner nuclear layer
        (0.09, 0.42, 0.6),  # outer plexiform layer
        (0.24, 0.17, -0.3),  # outer nuclear layer
        (0.06, 0.66, 0.0),  # ellipsoid zone
        (0.05, 0.40, 0.0),  # outer segments
        (0.11, 0.88, 0.0),  # pigment epithelium (RPE)
    ]
)
_OUTER_NUCLEAR = 4
_VITREOUS, _DEPOSIT, _CHOROID, _SCLERA, _FLUID = 0.07, 0.42, (0.36, 0.26, 0.16), 0.08, 0.06


@dataclass(frozen=True)
class Phantom:
    scan: np.ndarray
    lesions: np.ndarray
    """True on drusen and fluid."""
    top: np.ndarray
    """The inner surface's row in each column."""
    bottom: np.ndarray
    """The row of the RPE's lower edge, which drusen lift."""
    baseline: np.ndarray
    """The row of Bruch's membrane, which they do not."""


def render_layers(boundaries: np.ndarray, reflectivity: Sequence[float], height: int) -> np.ndarray:
    """A (height, width) image in 0..1 from (n, width) boundary rows and the n + 1 layers that they part."""
    rows = np.arange(height, dtype=np.float32)[:, None]
    image = np.full((height, boundaries.shape[1]), reflectivity[0], np.float32)
    for boundary, step in zip(boundaries.astype(np.float32), np.diff(reflectivity), strict=True):
        image += float(step) * np.clip(rows - boundary + 0.5, 0, 1)
    return image


def add_speckle(image: np.ndarray, rng: np.random.Generator, looks: float = 12.0) -> np.ndarray:
    """An 8-bit scan of a 0..1 image: blurred by the optics, with the speckle of `looks` averaged frames."""
    speckle = rng.standard_gamma(looks, image.shape, dtype=np.float32) / looks
    floor = 0.02 * rng.standard_normal(image.shape, dtype=np.float32)
    return np.clip(255 * (cv2.GaussianBlur(image, (0, 0), 0.6) * speckle + floor), 0, 255).astype(np.uint8)


def draw(
    label: str, rng: np.random.Generator, size: tuple[int, int] = SIZE, patient: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """One synthetic scan and its lesion mask."""
    phantom = simulate(label, rng, size, patient)
    return phantom.scan, phantom.lesions


def simulate(
    label: str, rng: np.random.Generator, size: tuple[int, int] = SIZE, patient: int | None = None
) -> Phantom:
    """One synthetic scan with its true boundaries. Scans with one `patient` seed show the same eye."""
    if label not in CLASSES:
        raise InputError(f"There is no phantom of class {label!r}. Choose from {', '.join(CLASSES)}.")
    height, width = size
    eye = rng if patient is None else np.random.default_rng(patient)
    x = np.linspace(-1, 1, width) + rng.normal(0, 0.04)
    thickness = height * eye.uniform(0.19, 0.23)
    tilt = eye.normal(0, 0.05) + rng.normal(0, 0.015)
    baseline = height * (rng.uniform(0.56, 0.66) + tilt * x - eye.uniform(-0.02, 0.09) * x**2)

    fovea = rng.uniform(0.6, 1) * _bump(x, eye.normal(0, 0.06), eye.uniform(0.13, 0.2))
    layers = thickness * _LAYERS[:, :1] * (1 - _LAYERS[:, 2:] * fovea)
    layers[0] *= 1 + eye.choice((-0.5, 0.5)) * x  # nerve fibres gather towards the disc

    # Lesions keep their place within a patient, and each scan cuts them at another size.
    severity = eye.uniform(0.45, 1)
    count = 0 if label == "NORMAL" else eye.integers(3, 7)
    centres = eye.uniform(-1, 1, count) * (0.75 if label == "DRUSEN" else 0.4)
    sizes = severity * eye.uniform(0.6, 1, count) * rng.uniform(0.7, 1.1, count)
    lift = np.zeros(width)
    for centre, extent in zip(centres, sizes, strict=True):
        if label == "DRUSEN":
            lift = np.maximum(lift, 0.5 * thickness * extent * _bump(x, centre, 0.04 + 0.06 * extent))
        else:
            layers[_OUTER_NUCLEAR] += 0.25 * thickness * extent * _bump(x, centre, 0.25)
    layers[_OUTER_NUCLEAR] -= np.minimum(0.7 * lift, 0.8 * layers[_OUTER_NUCLEAR])

    bottom = baseline - lift
    inner = bottom - np.cumsum(layers[::-1], axis=0)[::-1]
    choroid = baseline + thickness * eye.uniform(0.15, 0.3) * np.arange(len(_CHOROID) + 1)[:, None]
    tissue = _LAYERS[:, 1] * eye.uniform(0.92, 1.08, len(_LAYERS))
    image = render_layers(
        np.vstack([inner, bottom, choroid]), [_VITREOUS, *tissue, _DEPOSIT, *_CHOROID, _SCLERA], height
    )

    rows = np.arange(height)[:, None]
    lesions = (rows > bottom) & (rows < baseline) & (lift > 0.02 * thickness)
    if label == "FLUID":
        middle = inner[_OUTER_NUCLEAR] + 0.25 * layers[_OUTER_NUCLEAR]
        for centre, extent in zip(centres, sizes, strict=True):
            across, down = (x - centre) / (0.1 * extent), (rows - middle) / (0.3 * thickness * extent)
            lesions |= (across**2 + down**2 < 1) & (rows > inner[1] + 1)
        image[lesions] = _FLUID
    for vessel in eye.uniform(-1, 1, 3):
        image *= 1 - 0.4 * _bump(x, vessel, 0.015) * (rows > inner[2])
    scan = add_speckle(image * rng.uniform(0.8, 1.05), rng, looks=eye.uniform(8, 24))
    return Phantom(scan, lesions, inner[0], bottom, baseline)


def write_phantoms(
    folder: Path,
    patients_per_class: int = 20,
    scans_per_patient: int = 4,
    size: tuple[int, int] = SIZE,
    seed: int = 0,
) -> Path:
    """Write `class/patient/scan.png` under `folder`, marked as synthetic, and return `folder`."""
    mark_synthetic(folder)
    for index, label in enumerate(CLASSES):
        for number in range(patients_per_class):
            rng = np.random.default_rng([seed, index, number])
            eye = int(rng.integers(2**63))
            patient = folder / label / f"phantom{number * len(CLASSES) + index:04d}"
            for scan in range(scans_per_patient):
                with replacing(patient / f"scan{scan:02d}.png") as path:
                    Image.fromarray(simulate(label, rng, size, eye).scan).save(path, compress_level=1)
    return folder


def mark_synthetic(folder: Path) -> None:
    """Claim `folder` for phantoms, unless they would mix with other files there."""
    if not (folder / SYNTHETIC_MARK).exists() and folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} holds files that are not phantoms. Give an empty or new folder.")
    write_text(folder / SYNTHETIC_MARK, "These scans are synthetic. They show no real eye.\n")


def _bump(x: np.ndarray, centre: float, radius: float) -> np.ndarray:
    return np.exp(-(((x - centre) / radius) ** 2))
