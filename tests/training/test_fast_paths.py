"""Each fast path against the plain one: on a GPU if there is one, or else on a simulated one."""

import importlib.util
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from simulated_gpu import SimulatedGpu, SimulatedStream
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
from hctnet_ray.training.devices import exact, synchronise
from hctnet_ray.training.loop import Loop
from hctnet_ray.training.scoring import over_scans
from hctnet_ray.training.streams import CudaStream, run_to_end

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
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


def gpu_stream():
    return (
        CudaStream(torch.cuda.Stream(DEVICE)) if DEVICE.type == "cuda" else SimulatedStream(SimulatedGpu(), 0)
    )


def on(stream, steps):
    """Gives work its turns, each with its own stream and random numbers, and returns its result."""
    while True:
        try:
            with stream.current():
                progress = next(steps)
        except StopIteration as end:
            return end.value
        yield progress


FAST = {
    "graphs": {"cuda_graphs": True},
    "graphs, streamed": {"cuda_graphs": True, "streamed": True},
    "graphs, averaged": {"cuda_graphs": True, "averaging": 0.5, "backbone_lr": 0.5},
    "graphs, frozen": {"cuda_graphs": True, "backbone_lr": 0},
    "graphs, fp16": {"cuda_graphs": True, "precision": "mixed"},
    "inductor": {"compile": True},
    "inductor and graphs": {"compile": True, "cuda_graphs": True},
}


@pytest.mark.parametrize("fast", FAST)
def test_a_compiled_or_recorded_loop_trains_and_resumes_as_the_plain_one(fast, monkeypatch, tmp_path):
    if fast == "inductor and graphs" and DEVICE.type == "cpu":
        pytest.skip("needs a GPU")
    if DEVICE.type == "cpu":  # Inductor would take a minute
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    monkeypatch.setattr("hctnet_ray.training.loop.mixed_dtype", lambda device: torch.float16)

    def trained(streamed=False, **changes):
        values = {"epochs": 12, "batch_size": 8, "lr": 1e-3, "schedule": "one-cycle", "precision": "fp32"}
        settings = TrainSettings(**values | {"flip": True, "noise": 0.1, "cuda_graphs": False} | changes)
        state, losses = None, []
        for epochs in (range(3), range(3, 12)):
            network, stream = classifier(), gpu_stream()
            scans = Scans(
                STORE, np.arange(42), DEVICE, None if streamed else torch.tensor(STORE, device=DEVICE)
            )
            embeddings = over_scans(network.eval().embed, scans, 8) if settings.frozen else None
            loop = Loop(
                network, scans, np.arange(42) % 3, 3, settings, 0, embeddings=embeddings, stream=stream
            )
            if state:
                loop.resume(state)
            synchronise(DEVICE)
            with exact():
                losses += [run_to_end(on(stream, loop.train_epoch(epoch))) for epoch in epochs]
            with Checkpoints(tmp_path / str(changes)) as stored:
                stored.save(epochs.stop, loop.state(), lambda: None)
            state = stored.latest()
        assert [size for size, step in loop.graphs.items() if step.replay] == [8, 2] * settings.cuda_graphs
        return torch.tensor(losses), state.get("averaged", state["trained"])

    plain = FAST[fast] | {"compile": False, "cuda_graphs": False}
    torch.testing.assert_close(trained(**FAST[fast]), trained(**plain), atol=2e-3, rtol=1e-2)


def hctnet_losses(seed, stream):
    """Trains an HCTNet with dropout and augmentation, in the device's own precision."""
    sizes = {"input": {"height": 32, "width": 64}, "model": {"drop_path": 0.2}, "train": {"epochs": 6}}
    entry, labels = resolve({"preset": "small", **sizes}).entries[0], np.arange(64) % 2
    pixels = np.random.default_rng(0).integers(0, 128, (64, 32, 64)) + 100 * labels[:, None, None]
    store = pixels.astype(np.uint8)
    torch.manual_seed(seed)
    network = ScanClassifier(build_network(entry, 2), [0.5], [0.3]).to(DEVICE)
    scans = Scans(store, np.arange(64), DEVICE, torch.tensor(store, device=DEVICE))
    loop, losses = Loop(network, scans, labels, 2, entry.train, seed, stream=stream), []
    for epoch in range(6):
        losses.append((yield from loop.train_epoch(epoch)))
    assert loop.graphs[16].taken > 10
    return losses


def test_recorded_hctnets_learn_the_same_among_others_as_alone():
    def side_by_side(*seeds):
        streams = {seed: gpu_stream() for seed in seeds}
        runs, losses = {seed: on(stream, hctnet_losses(seed, stream)) for seed, stream in streams.items()}, {}
        while len(losses) < len(runs):
            for seed in runs.keys() - losses.keys():
                try:
                    next(runs[seed])
                except StopIteration as end:
                    losses[seed] = end.value
        return losses

    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        together, alone = side_by_side(0, 1, 2), side_by_side(1)
    assert together[1][-1] < 0.4
    assert together[0] != together[1]
    # A GPU's attention and sampling kernels sum in no fixed order.
    assert together[1] == pytest.approx(alone[1], rel=0.02 if DEVICE.type == "cuda" else 0)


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
