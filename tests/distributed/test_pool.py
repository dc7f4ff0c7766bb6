"""How the pool meets workers that cannot start, with stand-ins for Ray's jobs."""

import time

import pytest

from hctnet_ray import InputError, StudyError
from hctnet_ray.distributed import pool as pools
from hctnet_ray.distributed.local_pool import LocalPool, local_pool
from hctnet_ray.runs.tasks import Task, WorkerResources
from hctnet_ray.runs.work import Work


def answer(context):
    yield True
    return 42


TASK = Task("task", Work(answer, ()), WorkerResources(1))


class Troubled(LocalPool):
    """Its first jobs raise these errors instead of serving."""

    def __init__(self, *errors):
        super().__init__()
        self.errors, self.waits = list(errors), []

    def tend(self, wait_s=0.005):
        return super().tend(wait_s)

    def _serve(self, job):
        if self.errors:
            time.sleep(0.05)
            raise self.errors.pop()
        super()._serve(job)

    def _wait_for(self, resources):
        self.waits.append(resources)


def test_room_that_others_keep_taking_is_waited_for_without_a_break(monkeypatch):
    monkeypatch.setattr(pools, "SLOW_START_S", 0)
    with local_pool(Troubled(*[pools.RoomLost()] * 6)) as pool:
        assert pool.run([TASK])[0].value == 42
    first_break = pool.waits.index(None)
    assert first_break >= 6
    assert set(pool.waits[first_break:]) == {None}


def test_workers_that_never_start_stop_the_study_with_their_error():
    with (
        local_pool(Troubled(*[ImportError("no torch")] * 9)) as pool,
        pytest.raises(StudyError, match="no torch"),
    ):
        pool.run([TASK])
    assert len(pool.errors) == 5


def test_a_node_that_is_set_up_wrongly_stops_the_study_and_fails_no_run():
    class Refusing(LocalPool):
        def _serve(self, job):
            self.queue.refuse("It does not see that folder.")

    with local_pool(Refusing()) as pool, pytest.raises(InputError, match="does not see"):
        pool.run([TASK])
    assert pool.queue.news().ended == {}
