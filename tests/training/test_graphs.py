"""What the check of a recorded step accepts, on a simulated GPU."""

import pytest
import torch
from simulated_gpu import SimulatedGpu, SimulatedStream

from hctnet_ray.training.graphs import GraphedStep, GraphMismatch, StepState
from hctnet_ray.training.streams import run_to_end


def checks_passed(eager_update, replayed_update):
    """Takes six steps that add so much to weights of one."""
    network, loss = torch.nn.Linear(4, 4, bias=False), torch.zeros(())
    weights = network.weight.detach().fill_(1)
    state = StepState(network, torch.optim.SGD(network.parameters()), torch.amp.GradScaler(enabled=False))

    def adding(update):
        return lambda: (weights.add_(update), loss.fill_(0.5))

    step = GraphedStep(adding(replayed_update), state, SimulatedStream(SimulatedGpu(), 0))
    for _ in range(6):
        run_to_end(step.take(adding(eager_update), loss))
    return step.checked


@pytest.mark.parametrize(
    ("eager", "replayed", "checks"),
    [(0.01, 0.0102, 3), (7e-8, 5e-8, 3), (0, 0, 0)],
    ids=["noise of the sums", "an update the size of a rounding", "steps that the scaler skips"],
)
def test_rounding_is_no_mismatch_and_a_skipped_step_is_no_check(eager, replayed, checks):
    assert checks_passed(eager, replayed) == checks


def test_another_rate_is_a_mismatch():
    with pytest.raises(GraphMismatch):
        checks_passed(0.01, 0.011)
