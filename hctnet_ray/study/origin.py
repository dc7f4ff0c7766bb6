"""`--init-from`: the saved network that a study fine-tunes."""

from collections.abc import Iterable
from pathlib import Path

from hctnet_ray.config.catalogue import is_factory
from hctnet_ray.config.entry import Entry, Origin
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.errors import InputError
from hctnet_ray.inference.choice import INDEX, find_network, saved_in
from hctnet_ray.runs.description import read_entry
from hctnet_ray.runs.run import FINAL
from hctnet_ray.runs.seen import require_unseen
from hctnet_ray.storage.remote import Remote


def find_origin(source: str, method: str | None) -> Origin:
    """The final model, or else the first fold's, of the best network that is a `method`."""
    if not (folder := find_network(source, method)):
        raise InputError(
            f"{Remote.of(source) or source} holds no {method or 'network'} to start from."
            + " Leave out --methods, or set init_from for single methods in a study file." * bool(method)
        )
    saved = saved_in(folder)
    model = saved[-1] if saved[-1].name == FINAL else saved[0]
    entry = read_entry(model)
    if method is None and is_factory(entry.method):
        raise InputError(
            f"The network in {folder} is built by {entry.method}, and importing that runs its code. If you "
            f"trust it, add --methods {entry.method}"
        )
    fixed = {key: value for key, value in entry.effective().items() if key.startswith(("input.", "model."))}
    fixed.pop("model.drop_path", None)  # it has no weights
    return Origin(model, entry.method, fixed)


def check_overlap(entries: Iterable[Entry], dataset: Dataset, independent_ids: bool) -> None:
    """With the whole study that a network comes from, since all its folds had a part in choosing it."""
    origins = dict.fromkeys(Path(entry.init_from) for entry in entries if entry.init_from)
    if independent_ids and not origins:
        raise InputError("--independent-ids has no effect without --init-from. Leave it out.")
    for model in origins:
        models = saved_in(model.parent) if (model.parent / INDEX).exists() else []
        require_unseen([model, *models], dataset.table, independent_ids)
