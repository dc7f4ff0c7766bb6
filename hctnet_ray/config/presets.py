"""The presets, as changes to the settings' own defaults, which are the HCTNet paper's.

Those defaults are frozen, so a better recipe goes here. A study stores the presets that it began with.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Values = Mapping[str, Any]

# By timm's name. Batch-normalised ResNets bear rates that would wipe out what a Transformer has learnt.
BACKBONE_LR = {"resnet|resnext": 0.5, "convnext": 0.05, "vit|deit|beit|eva|swin": 0.01, "": 0.1}


@dataclass(frozen=True)
class Recipe:
    shared: Values
    fine_tuning: Values = field(default_factory=dict)  # for pretrained networks
    frozen: Values = field(default_factory=dict)  # for pretrained networks whose last layer alone trains
    methods: Mapping[str, Values] = field(default_factory=dict)
    backbone_lr: Mapping[str, float] = field(default_factory=BACKBONE_LR.copy)  # the first match counts

    def fine_tuning_of(self, timm: str | None) -> Values:
        if not (self.fine_tuning and timm):
            return self.fine_tuning
        share = next(share for pattern, share in self.backbone_lr.items() if re.search(pattern, timm))
        return {**self.fine_tuning, "train.backbone_lr": share}


PAPER = Recipe(
    shared={"train.epochs": 30},
    methods={
        "ifcnn": {"model.channels": 64},
        # García et al. give this network a recipe of its own.
        "glaucoma-cnn": {
            "input.scale": 0.5,
            "model.channels": 16,
            "train.optimizer": "adadelta",
            "train.lr": 0.005,
            "train.weight_decay": 0,
            "train.schedule": "constant",
            "train.loss": "squared-hinge",
            "train.flip": True,
            "train.rotate": 3,
            "train.zoom": 0.05,
            "train.shift": 0.05,
            "train.intensity": 0.2,
        },
    },
)

SMALL = Recipe(
    shared={
        "input.crop": "retina",
        "input.height": 96,
        "input.width": 192,
        "model.stem_stride": 2,
        "model.channels": 16,
        "model.growth": 8,
        "model.widen": 1.5,
        "model.patch_size": 2,
        "model.embedding": 64,
        "model.depth": 2,
        "model.heads": 2,
        "model.mlp_ratio": 2,
        "model.attention_scale": "head",
        "model.conv_pool": "max",
        "model.norm": "batch",
        "train.base_epochs": 25,
        "train.batch_size": 16,
        "train.optimizer": "adamw",
        "train.lr": 3e-3,
        "train.weight_decay": 0.05,
        "train.schedule": "one-cycle",
        "train.init": "native",
        "train.keep": "last",
        "train.label_smoothing": 0.1,
        "train.class_balance": 0.5,
        "train.flip": True,
        "train.zoom": 0.06,
        "train.shift": 0.03,
        "train.intensity": 0.15,
        "train.noise": 0.02,
        "train.flip_test": True,
    },
    fine_tuning={"train.base_epochs": 8, "train.backbone_lr": 0.3},
    frozen={"train.base_epochs": 30},
    methods={"vgg16": {"train.lr": 3e-4}},  # its two wide linear layers are not normalised
)

DEFAULT = Recipe(
    shared={
        **SMALL.shared,
        "input.height": 128,
        "input.width": 256,
        "model.channels": 32,
        "model.growth": 16,
        "model.embedding": 128,
        "model.depth": 4,
        "model.heads": 4,
        "train.base_epochs": 40,
        "train.batch_size": 32,
    },
    fine_tuning={"train.base_epochs": 16, "train.backbone_lr": 0.3},
    frozen=SMALL.frozen,
    methods=SMALL.methods,
)

PRESETS = {"paper": PAPER, "default": DEFAULT, "small": SMALL}
