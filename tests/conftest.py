import logging
import os
import uuid
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

# Test modules import Ray, which must then still be able to keep to loopback in this process.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("HCTNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder with `kermany/`, `circle/` and `kermany-v3-names.txt.gz`."""
    if not (folder := os.environ.get("HCTNET_TEST_DATA")):
        pytest.skip("needs real scans: set HCTNET_TEST_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def phantom_folder(tmp_path_factory):
    """Synthetic scans: three classes, six patients each, two scans a patient."""
    from hctnet_ray.data.phantoms import write_phantoms

    folder = tmp_path_factory.mktemp("phantoms")
    return write_phantoms(folder, patients_per_class=6, scans_per_patient=2, size=(96, 160))


@pytest.fixture(scope="session")
def tiny():
    """Options for a study that trains in a second."""
    settings = {"input.height": 32, "input.width": 64, "train.batch_size": 8}
    return {"preset": "small", "folds": 3, "epochs": 2, "settings": settings}


@pytest.fixture(scope="session")
def planned():
    """Plans a study's runs and builds their inputs."""
    from hctnet_ray.study.display import Display
    from hctnet_ray.study.options import settings_from
    from hctnet_ray.study.output import Output
    from hctnet_ray.study.plan import plan_runs
    from hctnet_ray.study.preparation import prepare

    def plan(data, out, **options):
        settings = settings_from(**options)
        preparation = prepare(data, Output.at(out), settings, Display(quiet=True))
        runs = plan_runs(preparation, settings.entries)
        for run in runs:
            preparation.build(run.entry)
        return runs

    return plan


@pytest.fixture(scope="session")
def without_ray():
    """A context in which a worker of this process serves the queue. It gives the runs that were trained."""
    from hctnet_ray.distributed.local_pool import local_pool
    from hctnet_ray.runs.fit import Fit

    def search_one_by_one(trials, interrupt):
        while folds := trials.start_next():
            while folds.number in trials.running:
                if result := folds.next_result(trials.pool.queue, wait_s=0.02):
                    trials.hear(folds.number, result)
                else:
                    trials.pool.tend(wait_s=0)

    @contextmanager
    def context(pool=None):
        trained, begin = [], Fit.begin

        def noting(run, *arguments):
            if not any(run.folder == other.folder for other in trained):
                trained.append(run)
            return begin(run, *arguments)

        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(Fit, "begin", noting)
            monkeypatch.setattr("hctnet_ray.study.conduct.workers_for", lambda _: local_pool(pool))
            monkeypatch.setattr("hctnet_ray.distributed.tuner.run_tuner", search_one_by_one)
            monkeypatch.setattr("hctnet_ray.runs.rescore.TIMED_SECONDS", 0)
            yield trained

    return context


@pytest.fixture(scope="session")
def carry_out():
    """Trains and scores a run on the CPU, outside any queue."""
    import torch

    from hctnet_ray.runs.execute import execute
    from hctnet_ray.runs.work import TaskContext
    from hctnet_ray.training.streams import Stream, run_to_end

    return lambda run, **context: run_to_end(
        execute(TaskContext(Stream(torch.device("cpu")), **context), run)
    )


@pytest.fixture
def trained(without_ray):
    with without_ray() as runs:
        yield runs


@pytest.fixture
def hctnet(capsys, monkeypatch):
    """Runs the command, and gives its exit status and what it printed."""
    from hctnet_ray.cli.main import main

    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        return stop.value.code, printed.out + printed.err

    return run


@pytest.fixture(scope="session")
def s3_server():
    """moto's S3 server on loopback. Gives the variables that lead to it, and has a bucket `studies`."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    with patch.dict(os.environ, variables):
        boto3.client("s3").create_bucket(Bucket="studies")
    yield variables
    server.stop()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A new address in the bucket."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("hctnet_ray.storage.lease.BEAT_S", 0.2)
    monkeypatch.setattr("hctnet_ray.storage.lease.MISSED_BEATS", 100)  # a busy machine must not pass for dead
    return f"s3://studies/{uuid.uuid4().hex[:8]}/my study"
