import pytest
import torch
from torch import nn

from hctnet_ray.config.resolve import resolve
from hctnet_ray.config.train import TrainSettings
from hctnet_ray.errors import InputError
from hctnet_ray.methods.architectures import build_network
from hctnet_ray.models.classifier import ScanClassifier
from hctnet_ray.runs.pace import measure_pace
from hctnet_ray.runs.run import Start
from hctnet_ray.runs.work import TaskContext
from hctnet_ray.training.optimisation import make_optimizer
from hctnet_ray.training.streams import Stream, run_to_end


def entry_of(name, **settings):
    return resolve({"preset": "small"}, {"input.height": 40, "input.width": 72, **settings}, name, 1).entries[
        0
    ]


@pytest.mark.parametrize(
    ("name", "last"),
    [
        ("deit_tiny_distilled_patch16_224", {"head", "head_dist"}),
        ("dla46_c", {"fc"}),
        ("test_resnet", {"fc"}),
    ],
)
def test_every_new_last_layer_gets_the_full_rate(name, last):
    classifier = ScanClassifier(build_network(entry_of(f"timm:{name}"), 3), [0.5], [0.2], classes=3)
    groups = make_optimizer(TrainSettings(backbone_lr=0.1), classifier, classifier.last_layers).param_groups
    full = {parameter for group in groups if group["share"] == 1 for parameter in group["params"]}
    named = classifier.network.named_parameters()
    assert {key.rpartition(".")[0] for key, parameter in named if parameter in full} == last


def test_the_head_is_the_layer_that_gives_the_logits_in_whatever_order_it_was_made():
    network = nn.ModuleDict({"fc": nn.Linear(8, 3), "body": nn.Linear(16, 8), "rgb": nn.Conv2d(1, 3, 1)})
    assert ScanClassifier(network, [0.5], [0.2], classes=3).head is network["fc"]


def test_a_network_without_a_linear_head_cannot_be_frozen():
    with pytest.raises(InputError, match="DLA cannot be frozen"):
        entry = entry_of("timm:dla46_c", **{"train.backbone_lr": 0})
        run_to_end(measure_pace(TaskContext(Stream(torch.device("cpu"))), entry, 3, Start()))


def test_a_transformer_sees_the_edge_of_a_scan_that_its_patches_do_not_divide():
    scans = torch.rand(1, 1, 40, 72, requires_grad=True)
    build_network(entry_of("timm:vit_tiny_patch16_224"), 3)(scans)[0, 0].backward()
    assert scans.grad.abs().sum(2).all() and scans.grad.abs().sum(3).all()
