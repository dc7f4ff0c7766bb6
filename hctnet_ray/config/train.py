"""How a network is fitted."""

from typing import Literal

from pydantic import Field

from hctnet_ray.config.section import Section

AUGMENTATION = ("flip", "rotate", "zoom", "shift", "intensity", "noise")


class TrainSettings(Section):
    epochs: int | None = Field(None, ge=1, le=100_000)
    """Most epochs to train. If unset, `base_epochs` is scaled to the data."""
    base_epochs: int = Field(30, ge=1, le=10_000)
    """Epochs for 1,000 training scans. Eight times the scans get half the epochs."""
    batch_size: int = Field(32, ge=2, le=65_536)
    """Scans in a step."""
    optimizer: Literal["adam", "adamw", "adadelta"] = "adam"
    """`adamw` decays only matrices and kernels; the others add L2 decay to every gradient."""
    lr: float = Field(3e-4, gt=0)
    """Learning rate; the peak of `one-cycle`."""
    weight_decay: float = Field(1e-4, ge=0)
    """Weight decay."""
    schedule: Literal["step", "one-cycle", "constant"] = "step"
    """`one-cycle` rises for a fifth of the steps, then falls along a cosine."""
    step_epochs: int = Field(10, ge=1)
    """Epochs between the drops of `step`."""
    step_factor: float = Field(0.1, gt=0, le=1)
    """Factor of each drop."""
    loss: Literal["cross-entropy", "squared-hinge"] = "cross-entropy"
    """The training loss."""
    label_smoothing: float = Field(0, ge=0, lt=1)
    """Label smoothing of the cross-entropy."""
    class_balance: float = Field(0, ge=0, le=1)
    """Weigh a class by its share of the training scans to the minus this power: 0 is none, 1 is full."""
    init: Literal["xavier", "native"] = "xavier"
    """Xavier, or what the network's own code chooses."""
    keep: Literal["best", "last"] = "best"
    """Keep the epoch with the lowest validation loss, or the last."""
    patience: int | None = Field(10, ge=1)
    """Stop after this many epochs without a better validation loss."""
    averaging: float = Field(0, ge=0, le=1)
    """Score and keep a moving average of the weights that spans this share of all steps."""
    backbone_lr: float = Field(1, ge=0, le=1)
    """Share of `lr` for all but the last layer. At 0 they are frozen, and run once for each scan."""
    flip: bool = False
    """Mirror half of the training scans left to right."""
    rotate: float = Field(0, ge=0, le=45)
    """Largest random rotation, in degrees."""
    zoom: float = Field(0, ge=0, lt=1)
    """Largest random stretch along each axis, as a share."""
    shift: float = Field(0, ge=0, lt=1)
    """Largest random shift along each axis, as a share."""
    intensity: float = Field(0, ge=0, lt=1)
    """Largest random change of gain and of gamma, as a share."""
    noise: float = Field(0, ge=0, lt=1)
    """Largest deviation of added Gaussian noise, as a share of white."""
    flip_test: bool = False
    """Average the answers for a scan and its mirror image."""
    precision: Literal["mixed", "fp32"] = "mixed"
    """`mixed` trains in 16 bits where the device has them. Final scoring is always in fp32."""
    compile: bool = False
    """Train through `torch.compile`. All folds and trials on a node share its cache."""
    cuda_graphs: bool = True
    """On a GPU, replay each step as one CUDA graph, once it has matched the eager step."""

    @property
    def frozen(self) -> bool:
        return self.backbone_lr == 0

    def epochs_for(self, training_scans: float) -> int:
        return self.epochs or max(1, round(self.base_epochs * (1000 / training_scans) ** (1 / 3)))

    def idle(self) -> dict[str, str]:
        rules = [
            (self.epochs is not None, ["base_epochs"], "train.epochs is set"),
            (self.schedule != "step", ["step_epochs", "step_factor"], f"train.schedule is {self.schedule}"),
            (self.loss != "cross-entropy", ["label_smoothing"], f"train.loss is {self.loss}"),
            (self.keep != "best", ["patience"], "train.keep is last"),
            (self.optimizer == "adadelta", ["cuda_graphs"], "train.optimizer is adadelta"),
            (self.frozen, AUGMENTATION, "a frozen backbone sees each scan once"),
        ]
        return {key: reason for applies, keys, reason in rules if applies for key in keys}
