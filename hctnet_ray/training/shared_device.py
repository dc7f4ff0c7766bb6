"""A worker's device, as its runs share it: their streams, its memory, and one copy of each store."""

import gc
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hctnet_ray.training.streams import CudaStream, Stream

USABLE = 0.85  # of a card's free memory; the rest is for cuDNN's trials and the allocator's gaps
CHUNK = 1024


class SharedDevice:
    """A CPU, where the memory map is the one copy of a store, and memory was shared out among the workers."""

    checkpoint_every_s = 0.0

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @property
    def room(self) -> float:
        """The bytes that one more run may take."""
        return math.inf

    @contextmanager
    def stream(self, memory: int, is_fallback: bool) -> Iterator[Stream]:
        """Lend a stream to a run that needs so many bytes. A fallback gets no graph or resident store."""
        yield Stream(self.device, is_eager=is_fallback)


class SharedGpu(SharedDevice):
    """A card, which holds each store once if it fits beside the runs."""

    checkpoint_every_s = 5.0  # an epoch may take less time than copying its state off the card

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._budget = USABLE * self._free_memory()
        self._promised = 0
        self._stores: dict[object, Tensor] = {}
        self._readers: dict[int, set[object]] = {}  # by stream, the stores that its run reads
        self._streams: dict[int, torch.cuda.Stream] = {}  # used again, since freed memory stays with a stream

    @property
    def room(self) -> float:
        return self._budget - self._promised - sum(store.nbytes for store in self._stores.values())

    @contextmanager
    def stream(self, memory: int, is_fallback: bool) -> Iterator[Stream]:
        index = min(set(range(len(self._readers) + 1)) - self._readers.keys())
        self._readers[index] = set()
        self._promised += memory
        try:
            if is_fallback or self.room < 0:
                self._drop_unread_stores()
            if is_fallback:
                yield Stream(self.device, is_eager=True)
            else:
                with closing(self._open_stream(index)) as stream:
                    stream.resident = partial(self._resident, index)
                    yield stream
        finally:
            del self._readers[index]
            self._promised -= memory
            gc.collect()  # a run's graphs and optimiser refer to each other

    def _free_memory(self) -> int:
        return torch.cuda.mem_get_info(self.device)[0]

    def _open_stream(self, index: int) -> Stream:
        if index not in self._streams:
            self._streams[index] = torch.cuda.Stream(self.device)
        return CudaStream(self._streams[index])

    def _resident(self, reader: int, store: np.ndarray) -> Tensor | None:
        if not (key := getattr(store, "filename", None)):
            return None
        if key not in self._stores:
            self._drop_unread_stores()
            if store.nbytes > min(self.room, self._budget / 2):
                return None
            self._stores[key] = _upload(store, self.device)
        self._readers[reader].add(key)
        return self._stores[key]

    def _drop_unread_stores(self) -> None:
        read = set().union(*self._readers.values())
        self._stores = {key: store for key, store in self._stores.items() if key in read}


def shared(device: torch.device) -> SharedDevice:
    return SharedGpu(device) if device.type == "cuda" else SharedDevice(device)


def _upload(store: np.ndarray, device: torch.device) -> Tensor:
    """Copy a store in parts. Each copy blocks, so any stream may read the result at once."""
    copy = torch.empty(store.shape, dtype=torch.uint8, device=device)
    for start in range(0, len(store), CHUNK):
        copy[start : start + CHUNK] = torch.from_numpy(np.array(store[start : start + CHUNK]))
    return copy
