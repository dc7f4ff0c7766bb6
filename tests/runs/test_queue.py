import math
from collections import Counter

import pytest

from hctnet_ray.runs import queue as queues
from hctnet_ray.runs.queue import CANCELLED, STOP, RunQueue
from hctnet_ray.runs.tasks import Fallback, Outcome, Task, WorkerResources

CORE, GPU = WorkerResources(1), WorkerResources(4, 1, most_runs=8)


def queue_of(tasks, workers, resources=GPU, **options):
    """Tasks and workers are named by single letters."""
    queue = RunQueue()
    queue.submit(Task(name, None, resources, **options) for name in tasks)
    for worker in workers:
        queue.add_workers(worker, [worker], resources)
    return queue


def take_all(queue, worker, room=math.inf):
    names = ""
    while (lease := queue.lease(worker, room)) not in (None, STOP):
        names += lease.task.name
    return names


@pytest.mark.parametrize(
    ("workers", "held"), [("V", ["abcde"]), ("VW", ["abc", "de"]), ("VWXYZ", ["a", "b", "c", "d", "e"])]
)
def test_folds_are_spread_over_the_gpus_even_if_one_is_up_first(workers, held):
    queue = queue_of("abcde", workers)
    assert [take_all(queue, worker) for worker in workers] == held


def test_a_worker_takes_one_run_whatever_its_size_and_more_only_if_they_fit():
    queue = queue_of("abc", "V", memory=10)
    assert (take_all(queue, "V", room=9), take_all(queue, "V", room=10)) == ("a", "bc")


def test_a_gpu_that_joins_late_is_given_runs():
    queue = queue_of("abcd", "V")
    take_all(queue, "V")
    queue.add_workers("W", ["W"], GPU)
    assert (take_all(queue, "W"), [queue.advance("V", name, 0, [{}]) for name in "cd"]) == ("", [True, False])
    queue.release("V", "d")
    assert (take_all(queue, "V"), take_all(queue, "W")) == ("", "d")


@pytest.mark.parametrize(("runs", "workers", "end", "moves"), [(5, 2, 15, 1), (4, 2, 12, 0), (5, 3, 10, 2)])
def test_the_last_runs_are_moved_so_that_all_the_cores_finish_together(runs, workers, end, moves):
    names = "VWX"[:workers]
    queue = queue_of("abcde"[:runs], names, CORE, seconds=6, epochs=6)
    held, done, moved, clock = {}, Counter(), 0, 0
    while done.total() < 6 * runs:
        held |= {worker: task for worker in names if worker not in held and (task := take_all(queue, worker))}
        clock += 1
        for worker, task in list(held.items()):
            done[task] += 1
            if done[task] == 6:
                queue.end(worker, held.pop(worker), Outcome())
            elif not queue.advance(worker, task, done[task] - 1, [{}]):
                queue.release(worker, held.pop(worker))
                held[worker], moved = take_all(queue, worker), moved + 1
    assert clock == end
    assert moves <= moved <= 2 * moves


def test_a_task_waits_for_those_that_it_needs_and_fails_with_them():
    queue = queue_of("ab", "V")
    queue.submit([Task("c", None, GPU, ("a",)), Task("d", None, GPU, ("b",)), Task("e", None, GPU, ("d",))])
    assert take_all(queue, "V") == "ab"
    queue.end("V", "a", Outcome())
    queue.end("V", "b", Outcome(error="KeyError"))
    assert take_all(queue, "V") == "c"
    assert {name for name, outcome in queue.news().ended.items() if outcome.error} == set("bde")


def test_after_two_deaths_each_suspect_goes_alone_and_the_guilty_one_fails_after_four():
    queue = queue_of("ab", "")
    leased = []
    for worker in "VWXYZ":
        queue.add_workers(worker, [worker], GPU)
        leased.append(take_all(queue, worker))
        if "a" in leased[-1]:
            queue.remove_worker(worker, "Killed")
    assert leased == ["ab", "ab", "a", "a", "b"]
    assert queue.news().ended["a"].details == "Killed"


def test_a_new_epoch_forgives_the_deaths_before_it_and_a_repeated_one_does_not():
    for advances, fails in (True, False), (False, True):
        queue = queue_of("a", "", CORE, epochs=9)
        for index, worker in enumerate("VWXYZ"):
            queue.add_workers(worker, [worker], CORE)
            take_all(queue, worker)
            queue.advance(worker, "a", index * advances, [{}])
            queue.remove_worker(worker, "Killed")
        assert ("a" in queue.news().ended) == fails


def test_a_worker_that_was_given_up_for_dead_can_change_nothing():
    queue = queue_of("a", "VW")
    take_all(queue, "V")
    queue.remove_worker("V", "Lost")
    assert (take_all(queue, "W"), queue.advance("V", "a", 0, [{}]), queue.lease("V", 1)) == ("a", False, STOP)
    queue.end("V", "a", Outcome(error="Late"))
    assert queue.news().ended == {}


def test_a_method_whose_graph_failed_is_not_recorded_again():
    queue = queue_of("a", "V", method="mine")
    take_all(queue, "V")
    queue.release("V", "a", Fallback.MISMATCH)
    queue.cancel("a")
    queue.submit([Task("b", None, GPU, method="mine")])
    assert queue.lease("V", 1).fallback is Fallback.MISMATCH


def test_a_trials_folds_pause_at_a_rung_until_the_next_epoch_is_asked_for():
    queue = queue_of("ab", "V", CORE, epochs=8, until=1)
    for name in "ab":
        assert queue.epoch_of("ab", 1, until=1, wait_s=0) is None
        assert (take_all(queue, "V"), queue.advance("V", name, 0, [{name: 1}])) == (name, False)
        queue.release("V", name)
    assert (queue.epoch_of("ab", 1, until=1, wait_s=0), take_all(queue, "V")) == ([{"a": 1}, {"b": 1}], "")
    assert (queue.epoch_of("ab", 2, until=4, wait_s=0), take_all(queue, "V")) == (None, "a")
    queue.cancel("ab")
    assert (queue.epoch_of("ab", 2, 4, 0), queue.advance("V", "a", 1, [{}])) == ([CANCELLED], False)


def test_the_idle_workers_of_a_job_leave_together(monkeypatch):
    monkeypatch.setattr(queues, "IDLE_S", 0)
    queue = queue_of("a", "", CORE)
    queue.add_workers("job", "VW", CORE)
    assert (take_all(queue, "V"), queue.lease("W", 1)) == ("a", None)
    queue.end("V", "a", Outcome())
    assert (queue.lease("W", 1), queue.news().workers) == (STOP, {})
