"""Each fast path against the plain one: on a GPU if there is one, or else as far as a CPU can take it."""

import importlib.util
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hctnet_ray.config.keys import nested
from hctnet_ray.config.resolve import resolve
from hctnet_ray.config.train import TrainSettings
from hctnet_ray.methods.architectures import build_network
from hctnet_ray.models.classifier import ScanClassifier
from hctnet_ray.models.hctnet import ResidualDenseBlock
from hctnet_ray.models.layers import ConvBlock
from hctnet_ray.models.transformer import attend
from hctnet_ray.runs.checkpoint import Checkpoints
from hctnet_ray.training import embeddings
from hctnet_ray.training.augment import augment
from hctnet_ray.training.batches import Scans
from hctnet_ray.training.devices import exact
from hctnet_ray.training.loop import Loop

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
STORE = np.random.default_rng(0).integers(0, 256, (45, 8, 12), np.uint8)


def classifier(*after, flip_test=False):
    torch.manual_seed(0)
    layers = ConvBlock(1, 4, norm=True), ResidualDenseBlock(4, 2, norm=True), nn.Flatten(), nn.Linear(384, 3)
    return ScanClassifier(nn.Sequential(*layers, *after), [0.5], [0.3], flip_test).to(DEVICE)


@pytest.mark.parametrize("preset", ["paper", "small"])
def test_hctnet_has_the_outputs_and_gradients_of_the_benchmarks_plain_model(preset):
    spec = importlib.util.spec_from_file_location(
        "plain", Path(__file__).parents[2] / "benchmarks/plain_model.py"
    )
    spec.loader.exec_module(plain_model := importlib.util.module_from_spec(spec))
    entry = resolve({"preset": preset, "input": {"height": 32, "width": 48}}).entries[0]
    ours = build_network(entry, 4).to(DEVICE, torch.double, memory_format=torch.channels_last)
    plain = plain_model.PlainHCTNet(4, (32, 48), nested(entry.effective())["model"]).to(DEVICE, torch.double)
    plain.load_state_dict(ours.state_dict())
    scans = torch.randn(3, 1, 32, 48, dtype=torch.double, device=DEVICE)
    outputs = ours(scans), plain(scans)
    torch.testing.assert_close(*outputs)
    sum(outputs).square().sum().backward()
    torch.testing.assert_close(
        *({name: w.grad for name, w in net.named_parameters()} for net in (ours, plain))
    )


def test_attention_in_16_bits_has_the_outputs_and_gradients_of_the_fused_kernel():
    torch.manual_seed(0)
    short = torch.randn(3, 2, 2, 9, 8, device=DEVICE).bfloat16().requires_grad_()
    long = short.detach().float().requires_grad_()
    fast, plain = attend(*short, 0.3).float(), F.scaled_dot_product_attention(*long, scale=0.3)
    (fast + plain).backward(torch.randn_like(plain))
    torch.testing.assert_close((fast, short.grad.float()), (plain, long.grad), atol=0.03, rtol=0.03)


def test_augmentation_samples_where_affine_grid_would(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "uniform_", lambda values, low, high: values.fill_(high))
    scans, (cos, sin) = torch.rand(1, 1, 8, 12, device=DEVICE), (np.cos(np.pi / 6), np.sin(np.pi / 6))
    matrix = scans.new_tensor([[[1.2 * cos, -1.2 * sin * 8 / 12, 0.2], [1.2 * sin * 12 / 8, 1.2 * cos, 0.2]]])
    expected = F.grid_sample(scans, F.affine_grid(matrix, scans.shape, False), align_corners=False)
    torch.testing.assert_close(augment(scans, TrainSettings(rotate=30, zoom=0.2, shift=0.1)), expected)


@pytest.mark.parametrize(
    "fast",
    [["cuda_graphs"], ["compile"], ["compile", "cuda_graphs"]],
    ids=["graphs", "inductor", "inductor and graphs"],
)
def test_a_compiled_or_recorded_loop_trains_and_resumes_as_the_plain_one(fast, monkeypatch, tmp_path):
    if DEVICE.type == "cpu":  # Inductor would take a minute
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))

    def trained(*switches):
        values = {"epochs": 6, "batch_size": 4, "lr": 1e-3, "schedule": "one-cycle", "precision": "fp32"}
        settings, state, losses = TrainSettings(**values, **dict.fromkeys(switches, True)), None, []
        for epochs in (range(3), range(3, 6)):
            loop = Loop(classifier(), Scans(STORE, np.arange(42), DEVICE), np.arange(42) % 3, 3, settings, 0)
            loop.scans.hold()
            if state:
                loop.resume(state)
            with exact():
                losses += map(loop.train_epoch, epochs)
            with Checkpoints(tmp_path / str(switches)) as stored:
                stored.save(epochs.stop, loop.state(), lambda: None)
            state = stored.latest()
        assert (loop.replay is not None) == ("cuda_graphs" in switches and DEVICE.type == "cuda")
        return torch.tensor(losses), state["trained"]

    torch.testing.assert_close(trained(*fast), trained(), atol=2e-3, rtol=1e-2)


@pytest.mark.parametrize("after", [(), (nn.Hardtanh(-50, 50),)], ids=["head last", "more after the head"])
def test_shared_embeddings_give_the_whole_networks_answers_and_are_computed_once(
    after, tmp_path, monkeypatch
):
    monkeypatch.setattr(embeddings, "CHUNK", 16)
    network, rows, seen = classifier(*after, flip_test=True).eval(), np.array([40, 3, 17, 2, 44, 17]), []
    with torch.no_grad(), exact():
        network.head.weight *= 300  # so sure that a change of its logits hardly shows in some answers
        expected = network.probabilities(next(Scans(STORE, rows, DEVICE).batches(9)))
    torch.testing.assert_close(
        embeddings.Embeddings(network, STORE, 8, tmp_path).probabilities(rows), expected, atol=1e-3, rtol=0
    )

    first = embeddings.Embeddings(network, STORE, 8, tmp_path).of(rows)
    damaged = tmp_path / "2.npz"
    damaged.write_bytes(damaged.read_bytes()[:999] + bytes([7]) * 99 + damaged.read_bytes()[1098:])
    network.network.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    assert embeddings.Embeddings(network, STORE, 8, tmp_path).of(rows).equal(first)
    assert sum(seen) == 2 * 13  # the damaged chunk, and its mirror images


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_a_gpu_scores_as_the_cpu_does():
    network, scans = classifier(flip_test=True).eval(), torch.from_numpy(STORE)[:, None] / 255
    with torch.no_grad(), exact():
        on_gpu = network.probabilities(scans.cuda()).cpu()
        torch.testing.assert_close(on_gpu, network.cpu().probabilities(scans), atol=1e-5, rtol=1e-4)


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
def test_a_recorded_hctnet_learns_in_16_bits_with_new_augmentation_at_each_step():
    entry = resolve({"preset": "small", "input": {"height": 32, "width": 64}}).entries[0]
    labels = np.arange(64) % 2
    store = (np.random.default_rng(0).integers(0, 128, (64, 32, 64)) + 100 * labels[:, None, None]).astype(
        np.uint8
    )
    network = ScanClassifier(build_network(entry, 2), [0.5], [0.3]).to(DEVICE)
    settings = entry.changed({"train.epochs": 12, "train.cuda_graphs": True}).train
    loop = Loop(network, Scans(store, np.arange(64), DEVICE), labels, 2, settings, 0)
    assert list(map(loop.train_epoch, range(12)))[-1] < 0.3
    if not loop.replay:
        pytest.skip("needs a GPU with bf16")
    loop._set_rate(0)
    assert len({loop.replay(None, *loop.replay.arguments).item() for _ in range(3)}) > 1
