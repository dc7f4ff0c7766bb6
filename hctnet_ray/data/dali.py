"""Decoding and resizing ordinary image files with NVIDIA DALI."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hctnet_ray.data.cores import cores
from hctnet_ray.errors import InputError
from hctnet_ray.preprocessing.resize import to_grey_levels

# As the audit names them. DALI scales 16-bit values and treats alpha in its own way.
FORMATS = [f"{kind} {mode}" for kind in ("JPEG", "PNG", "TIFF", "BMP") for mode in ("grey", "RGB")]


def installed() -> bool:
    return find_spec("nvidia") is not None and find_spec("nvidia.dali") is not None


class Decoder:
    """Gives each file's grey scan and, if `size` is set, the scan at that size."""

    def __init__(self, batch: int, size: tuple[int, int] | None, gpu: bool) -> None:
        self._batch, self._size, self._gpu = batch, size, gpu
        try:
            self._pipeline = self._build()
        except RuntimeError as error:
            if not gpu:
                raise
            raise InputError(f"DALI cannot use a GPU here; decode on the CPU instead. {error}") from None

    def __call__(self, paths: list[Path]) -> list[tuple[np.ndarray, np.ndarray | None]] | None:
        """None if DALI refuses any of the files."""
        try:
            outputs = self._pipeline.run(files=[np.fromfile(path, np.uint8) for path in paths])
        except (RuntimeError, ValueError, OSError):
            self._pipeline = self._build()  # one failure spoils a pipeline
            return None
        scans, *resized = ([np.array(sample) for sample in output.as_cpu()] for output in outputs)
        if not resized:
            return [(scan[..., 0], None) for scan in scans]
        small = [to_grey_levels(values.squeeze()) for values in resized[0]]
        return [(scan[..., 0], s if self._gpu else s.T) for scan, s in zip(scans, small, strict=True)]

    def _build(self) -> Any:
        from nvidia.dali import Pipeline, fn, types

        linear, grey = types.DALIInterpType.INTERP_LINEAR, types.DALIImageType.GRAY

        def resize(scans: Any, *size: int) -> Any:
            return fn.resize(scans, size=size, interp_type=linear, dtype=types.DALIDataType.FLOAT)

        pipeline = Pipeline(self._batch, cores(), 0 if self._gpu else None, prefetch_queue_depth=1)
        with pipeline:
            files = fn.external_source(name="files")
            scans = fn.decoders.image(files, device="mixed" if self._gpu else "cpu", output_type=grey)
            if self._size is None:
                pipeline.set_outputs(scans)
            elif self._gpu:
                pipeline.set_outputs(scans, resize(scans, *self._size))
            else:
                # On the CPU, DALI is slow along a row of one channel. With the columns as channels, each pass
                # runs down the rows, in half the time and in the order that `preprocessing.resize` follows.
                rows = resize(fn.reshape(scans, src_dims=[0, 2, 1], layout="HWC"), self._size[0], 1)
                turned = fn.transpose(rows, perm=[2, 1, 0], transpose_layout=False)
                pipeline.set_outputs(scans, resize(turned, self._size[1], 1))
        pipeline.build()
        return pipeline
