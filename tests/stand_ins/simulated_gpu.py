"""A GPU simulated on the CPU, to test scheduling, graphs and fallbacks. It shows nothing about speed.

Its graphs behave as CUDA's do. Capturing records torch's operations and leaves every tensor as it was.
Replaying runs them again on the same memory, without the Python around them. Reading a value while capturing
fails.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hctnet_ray.distributed.capacity import GIB, Node
from hctnet_ray.distributed.local_pool import LocalPool
from hctnet_ray.training.shared_device import SharedGpu
from hctnet_ray.training.streams import Stream

CPU = torch.device("cpu")
NEEDS_THE_HOST = {torch.ops.aten._local_scalar_dense.default, torch.ops.aten.lift_fresh.default}


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


class Graph(TorchDispatchMode):
    def __init__(self, step):
        super().__init__()
        self.operations, self.before, self.own = [], {}, set()
        random_state = torch.get_rng_state()
        with self:
            step()
        torch.set_rng_state(random_state)
        for storage, content in self.before.values():
            storage.copy_(content)

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation in NEEDS_THE_HOST:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        for storage in (tensor.untyped_storage() for tensor in tensors_in((arguments, options))):
            if storage.data_ptr() not in self.own and storage.data_ptr() not in self.before:
                self.before[storage.data_ptr()] = storage, storage.clone()
        result = operation(*arguments, **options or {})
        self.own.update(tensor.untyped_storage().data_ptr() for tensor in tensors_in(result))
        if operation.namespace == "aten" and not operation.is_view:
            self.operations.append((operation, arguments, options or {}, tensors_in(result)))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, results in self.operations:
            for recorded, new in zip(results, tensors_in(operation(*arguments, **options)), strict=True):
                if new.data_ptr() != recorded.data_ptr():
                    recorded.data.copy_(new)


class SimulatedStream(Stream):
    captures_graphs = True

    def __init__(self, gpu, index):
        super().__init__(CPU)
        self.gpu, self.index = gpu, index

    def record_event(self):
        """Work counts as done only when it has been asked about a few times."""
        answers = iter([False] * self.gpu.latency)
        return lambda: next(answers, True)

    def capture(self, step):
        graph = Graph(step)

        def replay():
            self.gpu.replays.append(self.index)
            self.gpu.before_replay(graph)
            graph.replay()

        return replay


class SimulatedGpu(SharedGpu):
    checkpoint_every_s = 0

    def __init__(self, memory=GIB, latency=2, before_replay=lambda graph: None):
        """`before_replay` may raise an error, or damage the graph."""
        self.memory, self.latency, self.before_replay = memory, latency, before_replay
        self.replays = []  # the stream of each, in order
        super().__init__(CPU)

    def _free_memory(self):
        return self.memory

    def _open_stream(self, index):
        return SimulatedStream(self, index)


class GpuPool(LocalPool):
    """A machine with one simulated GPU. `gpus` has the device of each worker that was started on it."""

    def __init__(self, **options):
        super().__init__()
        self.options, self.gpus = options, []

    def find_nodes(self, asked):
        return [Node(cpus=1, gpus=1, memory=16 * GIB)]

    def _device(self, resources):
        if not resources.gpus:
            return super()._device(resources)
        self.gpus.append(SimulatedGpu(**self.options))
        return self.gpus[-1]
