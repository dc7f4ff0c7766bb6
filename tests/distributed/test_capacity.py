import pytest

from hctnet_ray.config.study import ResourceSettings
from hctnet_ray.distributed.capacity import GIB, Node, Placement, Share, place
from hctnet_ray.distributed.runtime import named_cluster
from hctnet_ray.errors import InputError

LAPTOP, SERVER, GPU_BOX = Node(2, 0, 16 * GIB), Node(32, 0, 128 * GIB), Node(16, 2, 128 * GIB)


@pytest.mark.parametrize(
    ("nodes", "asked", "runs", "memory", "expected"),
    [
        ([LAPTOP], {}, 5, 1, Placement(Share(1, 0), 2, crowd=6)),
        ([SERVER], {}, 5, 1, Placement(Share(6, 0), 5)),
        ([SERVER], {}, 50, 30, Placement(Share(8, 0), 4)),
        ([GPU_BOX], {}, 10, 2, Placement(Share(1, 0.2), 10)),
        ([Node(8, 4, 128 * GIB)], {}, 20, 2, Placement(Share(1, 0.5), 8)),
        ([Node(32, 4, 11 * GIB)], {}, 20, 2, Placement(Share(4, 1), 4)),
        ([GPU_BOX], {}, 5, 2, Placement(Share(3, 0.33), 5)),
        ([GPU_BOX], {}, 2, 2, Placement(Share(4, 1), 2)),
        ([GPU_BOX], {}, 10, 15, Placement(Share(4, 1), 2)),
        ([GPU_BOX], {"gpus_per_run": 0.5}, 10, 2, Placement(Share(4, 0.5), 4)),
        ([GPU_BOX], {"gpus_per_run": 0}, 4, 2, Placement(Share(4, 0), 4)),
        ([SERVER, GPU_BOX, GPU_BOX], {}, 10, 15, Placement(Share(4, 1), 4)),
        ([GPU_BOX, GPU_BOX], {"gpus_per_run": 2}, 5, 2, Placement(Share(4, 1, workers=2), 2)),
        ([GPU_BOX], {"workers_per_run": 2}, 5, 2, Placement(Share(4, 1, workers=2), 1)),
        ([LAPTOP, LAPTOP], {"workers_per_run": 4}, 5, 1, Placement(Share(1, 0, workers=4), 1)),
    ],
)
def test_runs_fill_what_there_is_as_far_as_memory_allows(nodes, asked, runs, memory, expected):
    assert place(nodes, ResourceSettings(**asked), runs, memory * GIB, gpu_memory=24 * GIB) == expected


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
        place([LAPTOP], ResourceSettings(**asked), 5)


def test_the_last_runs_of_a_resumed_study_get_a_card_each():
    assert place([GPU_BOX], ResourceSettings(), 20, 2 * GIB, 24 * GIB, left=2).share.gpus == 1


def test_rays_word_for_a_new_cluster_gets_a_private_one(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert (named_cluster(None), named_cluster("head:6379")) == (None, "head:6379")


def test_the_last_runs_take_turns_so_that_no_core_is_idle():
    roomy, tight = Placement(Share(1, 0), 2, crowd=3), Placement(Share(1, 0), 2, crowd=2)
    assert (roomy.loads(5), roomy.loads(4), tight.loads(5)) == ([1, 1, 0.66, 0.66, 0.66], [1] * 4, [1] * 5)
    assert (roomy.makespan([10] * 5), tight.makespan([10] * 5)) == (25, 30)


def test_impossible_resources_are_refused_before_any_scan_is_read(hctnet, tmp_path):
    status, printed = hctnet("cv", tmp_path / "unread", "--out", tmp_path / "out", "--gpus-per-run", 999)
    assert status == 2
    assert "asks for 999 workers of 1 GPU" in printed
