"""A search's trials, stored as they go, so that a killed search goes on with all that it knew."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from hctnet_ray.config.stored import SPEED_SWITCHES
from hctnet_ray.errors import InputError
from hctnet_ray.files import read_json, require_format, write_json

FORMAT = 1
Status = Literal["running", "completed", "stopped", "diverged", "out of memory", "failed"]


class Step(BaseModel):
    """A trial after an epoch of all its folds."""

    progress: float  # share of its epochs
    score: float  # mean over the folds
    loss: float


class Trial(BaseModel):
    number: int
    point: dict[str, Any]
    status: Status = "running"
    steps: list[Step] = []
    seconds: float = 0  # since the search began, when it was last heard of
    error: str = ""

    @property
    def score(self) -> float | None:
        """A completed trial's is that of its kept models; any other's is its best so far."""
        if not self.steps or self.status not in ("running", "completed", "stopped"):
            return None
        return self.steps[-1].score if self.status == "completed" else max(step.score for step in self.steps)


@dataclass
class History:
    folder: Path
    definition: dict[str, Any]  # all that gives the scores their meaning
    trials: list[Trial]
    seconds: float = 0

    @classmethod
    def open(cls, folder: Path, definition: dict[str, Any]) -> "History":
        if not (folder / "search.json").exists():
            return cls(folder, definition, [])
        stored = read_json(folder / "search.json")
        require_format(folder, stored["format"], FORMAT)
        before, trials = stored["definition"], [Trial.model_validate(trial) for trial in stored["trials"]]
        if before == definition:
            return cls(folder, definition, trials, stored["seconds"])
        if any(trial.status in ("completed", "stopped") for trial in trials):
            changed = ", ".join(key for key in before | definition if before.get(key) != definition.get(key))
            raise InputError(
                f"{folder} holds a search that differs in: {changed}. It is kept. Use another --out."
            )
        return cls(folder, definition, [])

    @staticmethod
    def switched_on(folder: Path) -> tuple[str, ...]:
        """List the speed switches that a stored search is defined with. Only the first release set any."""
        path = folder / "search.json"
        definition = read_json(path).get("definition", {}) if path.exists() else {}
        return tuple(key for key in SPEED_SWITCHES if definition.get(key))

    def save(self) -> None:
        trials = [trial.model_dump() for trial in self.trials]
        content = {"format": FORMAT, "definition": self.definition, "seconds": self.seconds, "trials": trials}
        write_json(self.folder / "search.json", content)

    @property
    def winner(self) -> Trial | None:
        """Only a trial that trained to its end can win. Ties go to the lower validation loss."""
        completed = [trial for trial in self.trials if trial.status == "completed"]
        return max(completed, key=lambda trial: (trial.steps[-1].score, -trial.steps[-1].loss), default=None)
