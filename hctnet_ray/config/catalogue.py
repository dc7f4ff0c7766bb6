"""The methods that a study can name, and the settings that each reads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from hctnet_ray.errors import InputError

TIMM = "timm:"
FACTORY = re.compile(r"[^\W\d][\w.]*:[^\W\d]\w*")


@dataclass(frozen=True)
class MethodSpec:
    description: str
    reads: frozenset[str]  # whole sections, or single `section.key`s
    defaults: Mapping[str, Any] = field(default_factory=dict)  # over any preset
    extractor: str | None = None  # the network whose run on the same fold it needs, unless another is named
    timm: str | None = None
    most_scans: int | None = None  # to train on
    revision: int = 1  # raise it when the same settings start to give other results

    @property
    def is_network(self) -> bool:
        return "train" in self.reads


def _network(*model_keys: str) -> frozenset[str]:
    return frozenset({"input", "train", *(f"model.{key}" for key in model_keys)})


_VIT = _network(
    "stem_stride", "patch_size", "embedding", "depth", "heads", "mlp_ratio", "attention_scale", "drop_path"
)
_VIT_LLFE = _VIT | _network("channels", "growth", "widen", "norm")
_HCTNET = _VIT_LLFE | _network("conv_pool")
_SELECTED = frozenset({"features", "selection"})

METHODS = {
    "hctnet": MethodSpec("HCTNet", _HCTNET),
    "vit": MethodSpec("a plain vision Transformer", _VIT),
    "vit-llfe": MethodSpec("a vision Transformer on HCTNet's low-level features", _VIT_LLFE),
    "vit-llfe-conv": MethodSpec("HCTNet with a plain sum of its two branches", _HCTNET),
    "vgg16": MethodSpec("VGG-16, trained from scratch", _network("norm"), timm="vgg16"),
    "resnet50": MethodSpec("ResNet-50, trained from scratch", _network(), timm="resnet50"),
    "ifcnn": MethodSpec("an iterative fusion CNN", _network("channels", "norm")),
    "inception-transfer": MethodSpec(
        "an InceptionV3 pretrained on ImageNet",
        _network("pretrained"),
        {"model.pretrained": True, "train.backbone_lr": 0},
        timm="inception_v3.tv_in1k",
    ),
    "glaucoma-cnn": MethodSpec("a small CNN with 128 output features", _network("channels", "norm")),
    "handcrafted-mlp": MethodSpec("an MLP on selected hand-crafted features", _SELECTED | {"mlp"}),
    "handcrafted-svm": MethodSpec(
        "an SVM on selected hand-crafted features", _SELECTED | {"svm"}, most_scans=20_000
    ),
    "hybrid": MethodSpec(
        "an MLP on selected hand-crafted and learned features", _SELECTED | {"mlp"}, extractor="glaucoma-cnn"
    ),
}


def method_spec(method: str) -> MethodSpec:
    if method in METHODS:
        return METHODS[method]
    if method.startswith(TIMM) and re.fullmatch(r"[\w.-]+", name := method.removeprefix(TIMM)):
        tagged = {"model.pretrained": "." in name}
        return MethodSpec(f"timm's {name}", _network("pretrained"), tagged, timm=name)
    if FACTORY.fullmatch(method):
        return MethodSpec("a user's own network", _network())
    raise InputError(
        f"Unknown method {method!r}.{suggestion(method, list(METHODS))} Use one of {', '.join(METHODS)}, "
        "timm:NAME, or package.module:factory."
    )


def is_factory(method: str) -> bool:
    return ":" in method and not method.startswith(TIMM)


def suggestion(typed: str, known: list[str]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    last = typed.lower().rpartition(".")[2]
    near = [name for name in known if name.rpartition(".")[2] == last]
    near = near or get_close_matches(typed.lower(), known, 1)
    return f" Did you mean {' or '.join(near)}?" if near else ""
