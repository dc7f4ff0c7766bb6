"""Synthetic circumpapillary scans with masks, for trying the glaucoma methods.

The nerve fibre layer has the double hump of a real eye. Glaucoma thins it, most in the humps, and so does
age. Mild cases cannot be told from healthy eyes. A score on these scans says nothing about real ones.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from hctnet_ray.data.phantoms import add_speckle, mark_synthetic, render_layers
from hctnet_ray.data.tables import write_csv
from hctnet_ray.files import replacing

CLASSES = ("glaucoma", "healthy")
SIZE = (496, 768)
DEPTH_UM = 496 * 3.872  # of a whole scan, whatever its size

# Below the RNFL: thickness in µm, reflectivity, and the value in a GOALS mask.
_LAYERS = np.array(
    [
        (55, 0.42, 80),  # ganglion cells and inner plexiform layer
        (28, 0.24, 255),  # inner nuclear layer
        (24, 0.42, 255),  # outer plexiform layer
        (58, 0.17, 255),  # outer nuclear layer
        (20, 0.66, 255),  # ellipsoid zone
        (18, 0.40, 255),  # outer segments
        (28, 0.88, 255),  # pigment epithelium
        (150, 0.30, 160),  # choroid
    ]
)
_DEGREES = np.arange(360.0)  # temporal, superior, nasal, inferior, temporal


def write_circle_phantoms(
    folder: Path,
    patients_per_class: int = 40,
    scans_per_patient: int = 2,
    size: tuple[int, int] = SIZE,
    seed: int = 0,
) -> Path:
    """Write scans, masks with GOALS' values, and the table that is returned. All are marked as synthetic.

    A pixel is `DEPTH_UM / size[0]` deep, which is 3.872 µm at the default size.
    """
    mark_synthetic(folder)
    rows = []
    for number in range(patients_per_class * len(CLASSES)):
        rng = np.random.default_rng([seed, number])
        label, patient = CLASSES[number % len(CLASSES)], f"phantom{number:04d}"
        age = int(np.clip(rng.normal(65 if label == "glaucoma" else 60, 11), 25, 92))
        person = {"label": label, "patient": patient, "age": age, "sex": rng.choice(["female", "male"])}
        profile = rnfl_profile(label, age, rng)
        layers = _LAYERS[:, :2] * rng.normal(1, 0.07, (len(_LAYERS), 2))
        for scan in range(scans_per_patient):
            paths = {"image": f"images/{patient}-{scan}.png", "mask": f"masks/{patient}-{scan}.png"}
            for name, pixels in zip(paths.values(), _draw(profile, layers, rng, size), strict=True):
                with replacing(folder / name) as path:
                    Image.fromarray(pixels).save(path, compress_level=1)
            rows.append(paths | person)
    write_csv(pd.DataFrame(rows), table := folder / "scans.csv")
    return table


def rnfl_profile(label: str, age: float, rng: np.random.Generator) -> np.ndarray:
    """One eye's RNFL thickness in µm at each degree of the circle. A healthy mean is about 97 µm."""
    superior, inferior = rng.normal((72, 287), 8)
    profile = (
        58 + 18 * _hump(180, 70) + sum(rng.normal(88, 12) * _hump(at, 36) for at in (superior, inferior))
    )
    profile *= rng.normal(1, 0.09) * (1 - 0.002 * (age - 60))
    if label == "glaucoma":
        severity = rng.beta(1.5, 2.5)
        bundle = _hump(
            rng.choice((superior, inferior), p=(0.4, 0.6)) + rng.normal(0, 10), rng.uniform(15, 40)
        )
        # Glia and vessels remain, so the layer thins towards a floor.
        profile -= np.maximum(profile - 35, 0) * np.minimum(severity * (0.6 + 0.9 * bundle), 0.95)
    return profile


def _draw(
    profile: np.ndarray, layers: np.ndarray, rng: np.random.Generator, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    height, width = size
    degrees = np.linspace(0, 360, width, endpoint=False)

    def wave(cycles: int) -> np.ndarray:
        return np.sin(np.radians(degrees) * cycles + rng.uniform(0, 2 * np.pi))

    rnfl = np.interp(degrees + rng.normal(0, 3), _DEGREES, profile, period=360) * rng.normal(1, 0.02)
    rnfl += sum(1.5 * wave(cycles) for cycles in (7, 12, 19, 31))
    outer = DEPTH_UM * (rng.uniform(0.36, 0.46) + rng.uniform(0, 0.05) * wave(1) + 0.01 * wave(2))
    depths = np.cumsum([0, *layers[:, 0]])[:, None]
    boundaries = np.vstack([outer - rnfl, outer + depths]) * height / DEPTH_UM

    image = render_layers(boundaries, [0.07, rng.normal(0.72, 0.05), *layers[:, 1], 0.08], height)
    rows = np.arange(height)[:, None]
    shadow = sum(_hump(at, rng.uniform(1, 2.5), degrees) for at in rng.normal((60, 90, 270, 300), 12))
    image *= 1 - 0.5 * np.minimum(shadow, 1) * (rows > boundaries[1])
    values = np.array([255, 0, *_LAYERS[:, 2], 255], np.uint8)
    mask = values[(rows >= boundaries[:, None]).sum(axis=0, dtype=np.uint8)]
    return add_speckle(image * rng.uniform(0.8, 1.05), rng, looks=rng.uniform(8, 24)), mask


def _hump(centre: float, radius: float, degrees: np.ndarray = _DEGREES) -> np.ndarray:
    return np.exp(-((((degrees - centre + 180) % 360 - 180) / radius) ** 2))
