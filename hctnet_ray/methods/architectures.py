"""From an entry's name and settings to an untrained torch module."""

import importlib
import inspect
import math
import re
from pathlib import Path
from typing import Any

from torch import nn
from torch.nn import functional as F

from hctnet_ray.config.catalogue import is_factory, suggestion
from hctnet_ray.config.entry import Entry
from hctnet_ray.config.keys import nested
from hctnet_ray.errors import InputError
from hctnet_ray.models.glaucoma_cnn import GlaucomaCNN
from hctnet_ray.models.hctnet import HCTNet
from hctnet_ray.models.ifcnn import IFCNN

ABLATIONS: dict[str, dict[str, Any]] = {
    "vit": {"low_level": False, "conv_branch": False},
    "vit-llfe": {"conv_branch": False},
    "vit-llfe-conv": {"reweight": False},
    "hctnet": {},
}
CONVNETS = {"ifcnn": IFCNN, "glaucoma-cnn": GlaucomaCNN}


def build_network(entry: Entry, classes: int, published: Path | None = None) -> nn.Module:
    """`published` is the file of a pretrained timm model's weights. Nothing is downloaded here."""
    size = (entry.input.height, entry.input.width)
    sizes = nested(entry.effective()).get("model", {})
    if entry.method in ABLATIONS:
        return HCTNet(classes, size, **sizes, **ABLATIONS[entry.method])
    if entry.method in CONVNETS:
        return CONVNETS[entry.method](classes, **sizes)
    if is_factory(entry.method):
        return _from_factory(entry.method, classes, size)
    return _from_timm(entry, classes, size, published)


def _from_timm(entry: Entry, classes: int, size: tuple[int, int], published: Path | None) -> nn.Module:
    import timm

    name = f"{entry.spec.timm}_bn" if entry.effective().get("model.norm") == "batch" else str(entry.spec.timm)
    if not timm.is_model(name):
        raise InputError(
            f"timm has no model {name!r}.{suggestion(name.partition('.')[0], timm.list_models())}"
        )
    options: dict[str, Any] = {"num_classes": classes, "in_chans": 3 if entry.is_pretrained else 1}
    if published:
        options |= {
            "pretrained": True,
            "pretrained_cfg_overlay": {"file": str(published), "custom_load": False},
        }
    # A Transformer would never see the rows and columns beyond its last whole patch.
    patch = int(named[1]) if (named := re.search(r"_patch(\d+)", name)) else 1
    whole = tuple(math.ceil(side / patch) * patch for side in size)
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = whole
    network = timm.create_model(name, **options)
    if whole != size:
        network.register_forward_pre_hook(lambda _, scans: F.interpolate(scans[0], whole, mode="bilinear"))
    return network


def _from_factory(method: str, classes: int, size: tuple[int, int]) -> nn.Module:
    module, _, name = method.partition(":")
    if not callable(factory := getattr(importlib.import_module(module), name, None)):
        raise InputError(f"{module} has no function {name}. It should take the number of classes.")
    network = factory(
        classes, **({"input_size": size} if "input_size" in inspect.signature(factory).parameters else {})
    )
    if not isinstance(network, nn.Module):
        raise InputError(f"{method} must return a torch.nn.Module, not {type(network).__name__}.")
    return network
