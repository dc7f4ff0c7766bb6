"""What a study has others do. This process can stand in for them until there is something to train."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.distributed.capacity import Node, Placement, Share, this_machine
from hctnet_ray.distributed.device import borrowed, outcome
from hctnet_ray.runs.run import Run

if TYPE_CHECKING:
    from hctnet_ray.tuning.search import Search

DEATHS = 4  # of its worker, before a run or trial counts as failed


class Workers:
    grows = False  # whether an autoscaler adds nodes

    def nodes(self, asked: ResourceSettings | None = None) -> list[Node]:
        """A cluster that grows first gets a node for what is `asked`."""
        return [this_machine()]

    def call_each(
        self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]], share: Share, at_once: int = 1
    ) -> list[Any]:
        """`function(*call, device=...)` for each call, in order: its result, or its exception."""
        with borrowed(share) as device:
            return [outcome(function, *arguments, device=device) for arguments in calls]

    def train(
        self, runs: Sequence[Run], placement: Placement, watch: Callable[[Sequence[Run]], None]
    ) -> dict[str, str]:
        """Train the runs, and return why each that failed did, by fingerprint.

        `watch` is called a few times a second with those that are under way.
        """
        raise NotImplementedError

    def search(self, search: "Search", folds: Sequence[Run], metric: str, placement: Placement) -> None:
        """`folds` are the runs of the base entry, from which each trial makes its own."""
        raise NotImplementedError
