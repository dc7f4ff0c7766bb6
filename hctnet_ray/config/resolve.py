"""Merges a preset, a study file and flags into a study's settings. Later sources win."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hctnet_ray.config.catalogue import method_spec, suggestion
from hctnet_ray.config.entry import Entry, Origin, default_label
from hctnet_ray.config.keys import build, keys_of, nested, sections_of
from hctnet_ray.config.presets import PRESETS, Recipe
from hctnet_ray.config.study import StudySettings
from hctnet_ray.errors import InputError

ENTRY_KEYS = keys_of(Entry)
STUDY_KEYS = ["preset", "seed", "repeats", "chosen_on", *keys_of(StudySettings)]
MAPPINGS = ("data.columns", "data.label_map", "tune.space")  # a flag can set one of their items
ITEM_KEYS = [*ENTRY_KEYS, "extractor", "init_from"]
EPOCH_KEYS = ("train.epochs", "mlp.epochs")
FindOrigin = Callable[[str, str | None], Origin]  # from a folder, and a method if one is named


@dataclass(frozen=True)
class _Listed:
    """An item of `methods`, as written."""

    method: str
    label: str
    settings: Mapping[str, Any] = field(default_factory=dict)  # may name an `extractor` or `init_from`


def resolve(
    document: Mapping[str, Any] | None = None,
    flags: Mapping[str, Any] | None = None,
    methods: str | Sequence[str] | None = None,
    epochs: int | None = None,
    init_from: str | None = None,
    find_origin: FindOrigin | None = None,
    presets: Mapping[str, Recipe] | None = None,
) -> StudySettings:
    """`document` is a study file's content. A flag `methods.LABEL.section.key` reaches one entry only.

    With `find_origin`, a network that starts from a saved one takes its input and its sizes.
    `presets` are those that a stored study began with, and take the place of today's.
    """
    document, flags = dict(document or {}), dict(flags or {})
    if init_from and find_origin and not (methods or document.get("methods")):
        methods = find_origin(init_from, None).method
    listed = _listed(document.pop("methods", None) or "hctnet")
    written = _flat(document, STUDY_KEYS + ENTRY_KEYS)
    if methods is not None:
        listed_now = [
            next((item for item in listed if item.label == asked.label), asked) for asked in _listed(methods)
        ]
    else:
        listed_now = listed
    aimed = {key: flags.pop(key) for key in list(flags) if key.startswith("methods.")}
    for key in list(flags):
        mapping, item = ".".join(key.split(".")[:2]), ".".join(key.split(".")[2:])
        if item and mapping in MAPPINGS:
            flags[mapping] = {**(flags.get(mapping) or written.get(mapping) or {}), item: flags.pop(key)}
    flags = _flat(flags, STUDY_KEYS + ENTRY_KEYS)
    timed = dict.fromkeys(EPOCH_KEYS, epochs) if epochs is not None else {}

    study = {key: value for key, value in (written | flags).items() if key in STUDY_KEYS}
    presets = {**PRESETS, **(presets or {})}
    recipe = _recipe(study, presets)
    entries = _entries(listed_now, listed, recipe, written, timed | flags, aimed, init_from, find_origin)
    if init_from and not any(entry.init_from for entry in entries):
        raise InputError("--init-from has no effect: none of these methods is a network. Leave it out.")
    for_all = {*written, *flags, *timed} & set(ENTRY_KEYS)
    derived = {"entries": entries, "for_all": for_all, "presets": presets}
    settings = build(StudySettings, nested(study) | derived)
    if settings.preset != written.get("preset", "default"):
        _require_preset_effect(written, listed, settings)

    _require_effect(flags, settings.entries, settings)
    if timed and all(entry.why_idle(key) for entry in entries for key in timed):
        raise InputError("--epochs has no effect: none of these methods trains in epochs. Leave it out.")
    try:
        _require_file_effect(written, listed, settings)
    except InputError:
        if not (flags or timed or aimed or methods):
            raise
        # Flags may silence what a sound file says.
        resolve({**document, "methods": _unlisted(listed)}, presets=presets)
    return settings


def _recipe(study: Mapping[str, Any], presets: Mapping[str, Recipe]) -> Recipe:
    name = str(study.get("preset", "default"))
    if name not in presets:
        raise InputError(
            f"Unknown preset {name!r}.{suggestion(name, list(presets))} Use {', '.join(presets)}."
        )
    return presets[name]


def _flat(settings: Mapping[str, Any], known: list[str]) -> dict[str, Any]:
    sections = sections_of(StudySettings) | sections_of(Entry)
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if key in sections and not isinstance(value, Mapping | None):
            example = next(iter(sections[key].model_fields))
            raise InputError(f"{key} is a section, not a setting. Name a key in it, such as {key}.{example}.")
        items = (
            {f"{key}.{name}": item for name, item in (value or {}).items()}
            if key in sections
            else {key: value}
        )
        for name, item in items.items():
            if name not in known:
                where = " Set it for the whole study, not for one method." if name in STUDY_KEYS else ""
                raise InputError(f"Unknown setting {name!r}.{where or suggestion(name, [*known, 'methods'])}")
            if name in flat:
                raise InputError(f"{name} is given twice. Keep one.")
            flat[name] = item
    return flat


def _listed(methods: Any) -> list[_Listed]:
    items = methods.split(",") if isinstance(methods, str) else methods
    listed = []
    for item in items if isinstance(items, Sequence) else [items]:
        own = dict(item) if isinstance(item, Mapping) else {"method": item}
        if not isinstance(method := own.pop("method", None), str):
            raise InputError("Each item of `methods` is a name, or has one as `method: NAME`.")
        if method := method.strip():
            label = str(own.pop("label", None) or default_label(method))
            listed.append(_Listed(method, label, _flat(own, ITEM_KEYS)))
    if not listed:
        raise InputError("No method is named. Give at least one, such as --methods hctnet.")
    return listed


def _unlisted(listed: list[_Listed]) -> list[dict[str, Any]]:
    return [{"method": item.method, "label": item.label, **item.settings} for item in listed]


def _entries(
    listed: list[_Listed],
    known: list[_Listed],
    recipe: Recipe,
    written: Mapping[str, Any],
    flags: Mapping[str, Any],
    aimed: Mapping[str, Any],
    init_from: str | None,
    find_origin: FindOrigin | None,
) -> list[Entry]:
    """The listed entries, each after the extractor that it needs, which joins them if it is not listed."""
    entries: list[Entry] = []
    unused = set(aimed)

    def aims_further(key: str, prefix: str) -> bool:
        """Whether it is for an entry whose label, which may hold dots, only begins like this one."""
        others = (f"methods.{item.label}." for item in listed)
        return any(key.startswith(other) and len(other) > len(prefix) for other in others)

    def entry_of(item: _Listed, is_extractor: bool = False) -> Entry:
        prefix = f"methods.{item.label}."
        mine = {key.removeprefix(prefix): value for key, value in aimed.items() if key.startswith(prefix)}
        mine = {key: value for key, value in mine.items() if not aims_further(prefix + key, prefix)}
        unused.difference_update(prefix + key for key in mine)
        mine = _flat(mine, ITEM_KEYS)
        given = {**written, **item.settings, **flags, **mine}
        spec, upstream = method_spec(item.method), None
        if is_extractor and not spec.is_network:
            raise InputError(f"An extractor must be a network, and {item.label} is none.")
        if spec.extractor:
            (named,) = _listed([given.get("extractor") or spec.extractor])
            source = next((other for other in listed + known if other.label == named.label), named)
            upstream = entry_of(source, is_extractor=True)
            if source not in listed and upstream not in entries:
                entries.append(upstream)
        elif "extractor" in given:
            raise InputError(f"`extractor` has no effect on {item.label}: only hybrid has one.")
        if spec.is_network and (start := init_from or given.get("init_from")):
            origin = (
                find_origin(str(start), item.method) if find_origin else Origin(Path(start), item.method, {})
            )
        elif given.get("init_from"):
            raise InputError(f"`init_from` has no effect on {item.label}: only a network has one.")
        else:
            origin = None
        try:
            entry = _entry(item, recipe, given, upstream, origin)
        except InputError as error:
            raise InputError(f"{item.label}: {error}") from None
        _require_effect(mine, [entry])
        return entry

    for item in listed:
        entries.append(entry_of(item))
    if unused:
        labels = ", ".join(entry.label for entry in entries)
        raise InputError(
            f"{min(unused)} names no entry. Write methods.LABEL.section.key, with one of {labels}."
        )
    return entries


def _entry(
    item: _Listed, recipe: Recipe, given: Mapping[str, Any], upstream: Entry | None, origin: Origin | None
) -> Entry:
    spec = method_spec(item.method)
    given = {key: value for key, value in given.items() if key in ENTRY_KEYS}
    own = {**recipe.methods.get(item.method, {}), **spec.defaults}
    fixed = {"input.scale": None, **origin.settings} if origin and origin.settings else {}
    # A size or a number of epochs that the user gives beats a rule by which the preset would derive one.
    for rule, keys in (
        ("input.scale", {"input.height", "input.width"}),
        ("train.epochs", {"train.base_epochs"}),
    ):
        if keys & given.keys():
            own[rule] = None

    def merged(extra: Mapping[str, Any]) -> Entry:
        names = {"label": item.label, "method": item.method, "upstream": upstream}
        start = {"init_from": str(origin.folder)} if origin else {}
        return build(Entry, names | start | nested({**recipe.shared, **extra, **own, **fixed, **given}))

    entry = merged({})
    if key := next((key for key, value in fixed.items() if entry.values()[key] != value), None):
        raise InputError(f"The network that it starts from has {key}={fixed[key]}. Leave that setting out.")
    if entry.is_pretrained or origin:
        entry = merged(recipe.frozen if entry.train.frozen else recipe.fine_tuning_of(spec.timm))
    return entry


def _require_effect(
    given: Mapping[str, Any], entries: Sequence[Entry], study: StudySettings | None = None
) -> None:
    for key in given:
        section, _, name = key.partition(".")
        if key in ENTRY_KEYS:
            reasons = [entry.why_idle(key) for entry in entries]
        elif study and name:
            reasons = [getattr(study, section).idle().get(name)]
        else:
            continue
        if all(reasons):
            why = "; ".join(dict.fromkeys(map(str, reasons))) or "every method has its own value"
            read = [other for entry in entries for other in entry.effective() if other != key]
            raise InputError(f"{key} has no effect: {why}.{suggestion(key, read) or ' Leave it out.'}")


def _require_preset_effect(written: Mapping[str, Any], listed: list[_Listed], study: StudySettings) -> None:
    """A study's own `study.yaml` leaves nothing to a preset."""
    own = {item.label: item.settings for item in listed}
    for entry in study.entries:
        if entry.is_network and entry.effective().keys() <= {*written, *own.get(entry.label, ())}:
            raise InputError(
                f"--preset has no effect: the study file gives every setting of {entry.label}. Leave one out."
            )


def _require_file_effect(written: Mapping[str, Any], listed: list[_Listed], study: StudySettings) -> None:
    own = {item.label: item.settings for item in listed}
    for entry in study.entries:
        _require_effect(own.get(entry.label, {}), [entry])
    for key in written:
        _require_effect({key: None}, [e for e in study.entries if key not in own.get(e.label, {})], study)
