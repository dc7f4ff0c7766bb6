"""Where in a scan a network finds its evidence.

The class activation map is HiResCAM (Draelos and Carin, 2020): a layer's activations times their gradients,
summed over channels. Grad-CAM averages the gradients over the layer first, which misplaces the evidence of
networks that end in a maximum or in attention.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from captum.attr import LayerGradientXActivation
from torch import Tensor, nn

from hctnet_ray.inference.member import Member
from hctnet_ray.inference.reading import Reading
from hctnet_ray.methods.network import NetworkModel
from hctnet_ray.models.classifier import ScanClassifier
from hctnet_ray.models.hctnet import HCTNet, Reweighting
from hctnet_ray.preprocessing import project

LEAST_CELLS = 7  # along a map's shorter side; a coarser one cannot point at a lesion
_CHOSEN: WeakKeyDictionary[ScanClassifier, nn.Module | None] = WeakKeyDictionary()


@dataclass(frozen=True)
class Explanation:
    """Maps have the scan's size and values in [0, 1]. An ensemble's is the mean of its members'."""

    scan: np.ndarray
    evidence: np.ndarray
    """What speaks for the answer rather than for the other classes."""
    attention: np.ndarray | None
    """Of HCTNet's class token, rolled out through the encoders. It is the same for every class."""
    transformer_weight: float | None
    """The Transformer's mean share in HCTNet's fusion. The convolutional branch has the rest."""


def explain(members: Sequence[Member], reading: Reading, target: Sequence[int]) -> Explanation:
    """`target` is the class to explain, or the several that were merged into it."""
    evidence, attention, weights = [], [], []
    for member in members:
        assert isinstance(member.model, NetworkModel)
        classifier, size = member.model.classifier, member.entry.input
        scans = torch.tensor(reading.prepared[size], device=classifier.mean.device)[None, None] / 255
        views = torch.cat([scans, scans.flip(3)]) if classifier.flip_test else scans
        evidence.append((_joined(_activation(classifier, views, target)), size.crop))
        if isinstance(network := classifier.network, HCTNet):
            rolled, weight = _inside(classifier, network, views)
            attention.append((_joined(rolled), size.crop))
            weights += [] if weight is None else [weight]
    return Explanation(
        reading.pixels,
        _on_scan(evidence, reading.pixels),
        _on_scan(attention, reading.pixels) if attention else None,
        float(np.mean(weights)) if weights else None,
    )


def _activation(classifier: ScanClassifier, views: Tensor, target: Sequence[int]) -> Tensor:
    entrance = nn.Identity()  # stands in for a feature map in a network that has none

    def margins(scans: Tensor) -> Tensor:
        logits = classifier(entrance(scans))
        return logits[:, list(target)].logsumexp(1) - logits.mean(1)

    layer = _feature_map(classifier, views)
    method = LayerGradientXActivation(margins, entrance if layer is None else layer)
    return method.attribute(views).sum(1).relu()


def _feature_map(classifier: ScanClassifier, scans: Tensor) -> nn.Module | None:
    """The last map of the scan that is fine enough, and that no branch of the network goes around."""
    if classifier not in _CHOSEN:
        cells = _cells(classifier, scans)
        fine_and_late = sorted(cells, key=lambda layer: min(cells[layer], LEAST_CELLS))[::-1]
        _CHOSEN[classifier] = next(_carrying_all(fine_and_late, classifier, scans), None)
    return _CHOSEN[classifier]


@torch.no_grad()
def _cells(classifier: ScanClassifier, scans: Tensor) -> dict[nn.Module, int]:
    """The layers that give a map of the scan, in the order that they do, each with its shorter side."""
    shapes: dict[nn.Module, list[Any]] = {}

    def note(layer: nn.Module, _: Any, output: Any) -> None:
        shapes.setdefault(layer, []).append(getattr(output, "shape", ()))

    with ExitStack() as hooks:
        for layer in classifier.network.modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_hook(note))
        classifier(scans)
    # Four axes may also be attention's, or have the channels last. A convolution's width tells them apart.
    widths = {layer.out_channels for layer in shapes if isinstance(layer, nn.Conv2d)}
    height, width = scans.shape[2:]
    return {
        layer: min(shape[2:])
        for layer, (shape, *again) in shapes.items()
        if not again and len(shape) == 4 and shape[0] == len(scans) and shape[1] in widths
        if min(shape[2:]) > 1 and 0.5 < shape[2] / shape[3] * width / height < 2
    }


def _carrying_all(
    layers: Sequence[nn.Module], classifier: ScanClassifier, scans: Tensor
) -> Iterator[nn.Module]:
    """Those without which the graph no longer leads from the logits to the scan."""
    nodes: dict[nn.Module, Any] = {}

    def note(layer: nn.Module, _: Any, output: Tensor) -> Tensor:
        own = output.clone()  # a layer may hand on its input, which others read too
        nodes[layer] = own.grad_fn
        return own

    with torch.enable_grad(), ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(note))
        start = (entrance := scans[:1].clone().requires_grad_().clone()).grad_fn
        end = classifier(entrance).grad_fn
    for layer in layers:
        seen, ahead = {None, nodes[layer]}, list[Any]([end])
        while ahead:
            if (node := ahead.pop()) not in seen:
                seen.add(node)
                ahead += [before for before, _ in node.next_functions]
        if start not in seen:
            yield layer


@torch.no_grad()
def _inside(classifier: ScanClassifier, network: HCTNet, views: Tensor) -> tuple[Tensor, float | None]:
    """Attention rollout (Abnar and Zuidema, 2020), and the Transformer's weight in the fusion."""
    given: dict[nn.Module, Tensor] = {}
    encoders: list[Any] = list(network.transformer.encoders)
    with ExitStack() as hooks:
        for layer in *encoders, network.fusion:
            hooks.enter_context(layer.register_forward_pre_hook(lambda m, args: given.update({m: args[0]})))
        classifier(views)
    flow = torch.zeros_like(given[encoders[0]][:, None, :, 0])
    flow[..., 0] = 1
    for encoder in reversed(encoders):
        flow = (flow + flow @ encoder.attention(given[encoder])) / 2
    fusion = network.fusion
    weight = fusion.weights(given[fusion])[:, 0].mean().item() if isinstance(fusion, Reweighting) else None
    patches = flow[:, 0, 1:] - flow[:, 0, 1:].min()  # every patch gets some
    return patches.unflatten(1, network.transformer.grid), weight


def _joined(maps: Tensor) -> np.ndarray:
    """The map of a scan, with that of its mirror image turned back."""
    return _scaled((maps[0] + maps[1:].flip(2).sum(0)).detach().cpu().numpy())


def _on_scan(maps: Sequence[tuple[np.ndarray, str]], scan: np.ndarray) -> np.ndarray:
    alike: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}
    for values, crop in maps:  # each projection finds the retina again
        alike[crop, values.shape] = alike.get((crop, values.shape), 0) + values
    return _scaled(np.sum([project(values, scan, crop) for (crop, _), values in alike.items()], 0))


def _scaled(values: np.ndarray) -> np.ndarray:
    return values / (values.max() or 1)
