import pytest

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.distributed.capacity import GIB, Node, Placement, allocate
from hctnet_ray.distributed.runtime import named_cluster
from hctnet_ray.errors import InputError
from hctnet_ray.runs.tasks import WorkerResources

LAPTOP, SERVER, GPU_BOX = Node(2, 0, 16 * GIB), Node(32, 0, 128 * GIB), Node(16, 2, 128 * GIB)


def on_gpu(cpus=4, processes=1, most_runs=8):
    return WorkerResources(cpus, 1, processes, most_runs)


@pytest.mark.parametrize(
    ("nodes", "asked", "runs", "memory", "expected"),
    [
        ([LAPTOP], {}, 5, 1, Placement(WorkerResources(1), 2)),
        ([SERVER], {}, 5, 1, Placement(WorkerResources(6), 5)),
        ([SERVER], {}, 50, 30, Placement(WorkerResources(8), 4)),
        ([GPU_BOX], {}, 10, 2, Placement(on_gpu(), 2, runs_per_worker=5)),
        ([GPU_BOX], {}, 40, 2, Placement(on_gpu(), 2, runs_per_worker=8)),
        ([Node(8, 4, 128 * GIB)], {}, 20, 2, Placement(on_gpu(cpus=2), 4, runs_per_worker=5)),
        ([Node(32, 8, 128 * GIB)], {}, 5, 2, Placement(on_gpu(), 5)),
        ([GPU_BOX], {}, 1, 2, Placement(on_gpu(), 1)),
        ([GPU_BOX], {}, 10, 15, Placement(on_gpu(), 2)),
        ([GPU_BOX], {"gpus_per_run": 0.5}, 10, 2, Placement(on_gpu(most_runs=2), 2, runs_per_worker=2)),
        ([GPU_BOX], {"gpus_per_run": 0}, 4, 2, Placement(WorkerResources(4), 4)),
        ([SERVER, GPU_BOX, GPU_BOX], {}, 10, 15, Placement(on_gpu(), 4)),
        ([GPU_BOX, GPU_BOX], {"gpus_per_run": 2}, 5, 2, Placement(on_gpu(processes=2, most_runs=1), 2)),
        ([GPU_BOX], {"workers_per_run": 2}, 5, 2, Placement(on_gpu(processes=2, most_runs=1), 1)),
        ([LAPTOP, LAPTOP], {"workers_per_run": 4}, 5, 1, Placement(WorkerResources(1, processes=4), 1)),
    ],
)
def test_runs_fill_what_there_is_as_far_as_memory_allows(nodes, asked, runs, memory, expected):
    assert allocate(nodes, ResourceSettings(**asked), runs, memory * GIB, gpu_room=20 * GIB) == expected


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"gpus_per_run": 1}, "1 GPU and 1 core, but .* 0 GPUs"),
        ({"cpus_per_run": 8}, "8 cores, .* 2 cores"),
        ({"workers_per_run": 3}, "3 workers of 1 core, .* 2 cores"),
    ],
)
def test_what_can_never_be_placed_is_refused_with_what_exists(asked, message):
    with pytest.raises(InputError, match=message):
        allocate([LAPTOP], ResourceSettings(**asked), 5)


def test_rays_word_for_a_new_cluster_gets_a_private_one(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert (named_cluster(None), named_cluster("head:6379")) == (None, "head:6379")


def test_impossible_resources_are_refused_before_any_scan_is_read(hctnet, tmp_path):
    status, printed = hctnet("cv", tmp_path / "unread", "--out", tmp_path / "out", "--gpus-per-run", 999)
    assert status == 2
    assert "asks for 999 workers of 1 GPU" in printed
