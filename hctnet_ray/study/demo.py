"""A whole small study on synthetic scans."""

from pathlib import Path

from hctnet_ray.data.phantoms import write_phantoms
from hctnet_ray.study.cv import cross_validate
from hctnet_ray.study.output import Output
from hctnet_ray.study.results import Study


def demo(out: str | Path = "runs/demo", *, quiet: bool = False) -> Study:
    """Compare HCTNet with a plain vision Transformer on generated phantoms, which go to `out`/phantoms."""
    output = Output.at(out).require_safe()
    beside = output.mirror.root / ".data" if output.mirror else output.folder
    phantoms = write_phantoms(beside / "phantoms", patients_per_class=36, scans_per_patient=4)
    settings = {"input.height": 48, "input.width": 128, "train.batch_size": 16, "noise.psnr": 26.91}
    return cross_validate(
        phantoms,
        out,
        preset="small",
        methods="hctnet,vit",
        folds=3,
        epochs=8,
        settings=settings,
        quiet=quiet,
    )
