"""Cross-validate, compare and use retinal OCT classifiers.

Each name is imported when it is first used, so that `import hctnet_ray` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hctnet_ray.errors import InputError, StudyError

if TYPE_CHECKING:
    from hctnet_ray.inference.export import export
    from hctnet_ray.inference.model import TrainedModel, load_model
    from hctnet_ray.study.compare import compare
    from hctnet_ray.study.cv import cross_validate
    from hctnet_ray.study.demo import demo
    from hctnet_ray.study.doctor import doctor
    from hctnet_ray.study.evaluate import evaluate
    from hctnet_ray.study.features import extract_features
    from hctnet_ray.study.inspect import inspect
    from hctnet_ray.study.predict import predict
    from hctnet_ray.study.results import Study, report
    from hctnet_ray.study.tune import tune

_HOMES = {
    "Study": "study.results",
    "TrainedModel": "inference.model",
    "compare": "study.compare",
    "cross_validate": "study.cv",
    "demo": "study.demo",
    "doctor": "study.doctor",
    "evaluate": "study.evaluate",
    "export": "inference.export",
    "extract_features": "study.features",
    "inspect": "study.inspect",
    "load_model": "inference.model",
    "predict": "study.predict",
    "report": "study.results",
    "tune": "study.tune",
}

__all__ = [
    "InputError",
    "Study",
    "StudyError",
    "TrainedModel",
    "compare",
    "cross_validate",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "extract_features",
    "inspect",
    "load_model",
    "predict",
    "report",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
