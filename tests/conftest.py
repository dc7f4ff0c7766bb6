import logging
import os
import traceback
import uuid
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest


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
    """A context in which studies train in this process. It gives the list of the runs that were trained."""
    import torch

    from hctnet_ray.distributed.workers import Workers
    from hctnet_ray.runs.execute import execute
    from hctnet_ray.tuning.trial import trial_steps

    @contextmanager
    def context():
        trained = []

        class ThisProcess(Workers):
            def train(self, runs, placement, watch):
                failures = {}
                for run in runs:
                    trained.append(run)
                    watch([run])
                    try:
                        execute(run, torch.device("cpu"))
                    except Exception:
                        failures[run.fingerprint] = run.folder.keep_error(traceback.format_exc())
                return failures

            def search(self, search, folds, metric, placement):
                while assignment := search.assign():
                    for step in trial_steps(assignment, folds, metric, torch.device("cpu")):
                        search.advance(assignment.number, step)

        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr("hctnet_ray.study.conduct.workers_for", lambda _: nullcontext(ThisProcess()))
            monkeypatch.setattr("hctnet_ray.runs.rescore.TIMED_SECONDS", 0)
            yield trained

    return context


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
