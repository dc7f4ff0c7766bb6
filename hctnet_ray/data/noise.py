"""Seeded Gaussian noise at a given mean PSNR."""

from dataclasses import dataclass

import numpy as np

from hctnet_ray.data.cores import on_all_cores
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.scans import read_scan
from hctnet_ray.errors import InputError

_SAMPLE = 2048  # scans differ by tenths of a decibel, so this many give the mean to a hundredth
_SIGMAS = (0.1, 1000.0)


@dataclass(frozen=True)
class Noise:
    psnr: float
    """Mean over the original scans, in dB."""
    sigma: float
    """In grey levels, before rounding and clipping."""
    seed: int

    def add(self, scan: np.ndarray, digest: str) -> np.ndarray:
        """The noisy scan. It depends on the content and the seed, not on the scan's name or row."""
        rng = np.random.default_rng([self.seed, *digest.encode()])
        noisy = rng.standard_normal(scan.shape, np.float32) * np.float32(self.sigma) + scan
        return np.rint(noisy.clip(0, 255)).astype(np.uint8)


def calibrate(dataset: Dataset, psnr: float, seed: int) -> Noise:
    """The noise that gives an audited dataset this mean PSNR.

    Much of a B-scan is near black, where clipping removes half the noise, so the textbook sigma falls short.
    """
    from scipy.optimize import brentq

    def shares(image: str) -> np.ndarray:
        scan = read_scan(dataset.root, image)
        return np.bincount(scan.ravel(), minlength=256) / scan.size

    sample = dataset.table.sort_values("digest")["image"][:_SAMPLE]
    histograms = np.stack(list(on_all_cores(shares, sorted(sample))))

    def mean_psnr(sigma: float) -> float:
        return float(np.mean(10 * np.log10(255**2 / (histograms @ _squared_errors(sigma)))))

    highest, lowest = map(mean_psnr, _SIGMAS)
    if not lowest < psnr < highest:
        raise InputError(f"Noise cannot give a PSNR of {psnr} dB. Choose from {lowest:.1f} to {highest:.1f}.")
    return Noise(psnr, round(brentq(lambda sigma: mean_psnr(sigma) - psnr, *_SIGMAS), 5), seed)


def _squared_errors(sigma: float) -> np.ndarray:
    """The expected squared error at each grey level, after rounding and clipping."""
    from scipy.special import ndtr

    levels = np.arange(256)
    below = ndtr((np.r_[-np.inf, levels[1:] - 0.5, np.inf] - levels[:, None]) / sigma)
    return (np.diff(below) * (levels - levels[:, None]) ** 2).sum(axis=1)
