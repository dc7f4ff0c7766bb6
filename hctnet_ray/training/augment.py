"""Random changes to a whole batch at once, on its device.

They are the changes that a second scan of the same eye could show: the other eye's mirror image, a slightly
different position and size, another signal strength, more noise. Scans are never turned upside down.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from hctnet_ray.config.train import TrainSettings


def augment(scans: Tensor, settings: TrainSettings) -> Tensor:
    """(batch, 1, height, width) from 0 to 1 → the same."""
    batch, _, height, width = scans.shape

    def around_zero(extent: float) -> Tensor:
        return torch.empty(batch, device=scans.device).uniform_(-extent, extent)

    def centres(count: int) -> Tensor:
        return torch.linspace(1 / count - 1, 1 - 1 / count, count, device=scans.device)

    if settings.flip or settings.rotate or settings.zoom or settings.shift:
        angle = around_zero(math.radians(settings.rotate))
        across, down = 1 + around_zero(settings.zoom), 1 + around_zero(settings.zoom)
        if settings.flip:
            across = across.copysign(around_zero(1))
        cos, sin = angle.cos(), angle.sin()
        # The grid runs from −1 to 1 along both axes, so a true rotation needs the aspect ratio.
        by_column = torch.stack([across * cos, down * sin * width / height], 1).view(batch, 2, 1, 1)
        by_row = torch.stack([-across * sin * height / width, down * cos], 1).view(batch, 2, 1, 1)
        shift = torch.stack([around_zero(2 * settings.shift) for _ in range(2)], 1).view(batch, 2, 1, 1)
        # As `affine_grid`, in one sum where that takes a matrix product for each pixel.
        grid = (by_column * centres(width) + shift) + by_row * centres(height)[:, None]
        scans = F.grid_sample(scans, grid.permute(0, 2, 3, 1), align_corners=False)
    if settings.intensity:
        gamma, gain = (1 + around_zero(settings.intensity).view(batch, 1, 1, 1) for _ in range(2))
        scans = (scans.clamp(min=1e-4).log() * gamma).exp() * gain  # several times faster than `pow`
    if settings.noise:
        scans = scans + torch.randn_like(scans) * around_zero(settings.noise).view(batch, 1, 1, 1)
    return scans.clamp(0, 1) if settings.intensity or settings.noise else scans
