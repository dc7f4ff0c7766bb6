"""A whole small study on synthetic scans."""

from pathlib import Path

from hctnet_ray.data.phantoms import write_phantoms
from hctnet_ray.study.cv import cross_validate
from hctnet_ray.study.folder import output_folder
from hctnet_ray.study.results import Study


def demo(out: str | Path = "runs/demo", *, quiet: bool = False) -> Study:
    """Compare HCTNet with a plain vision Transformer on generated phantoms, which go to `out`/phantoms."""
    phantoms = write_phantoms(output_folder(out) / "phantoms", patients_per_class=36, scans_per_patient=4)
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
