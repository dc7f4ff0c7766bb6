import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path

import psutil
import pytest
import torch
from packaging.version import Version

import hctnet_ray


class Command:
    """A process with a new home and none of the variables that quieten Ray, and all that it starts."""

    def __init__(self, arguments, folder, **variables):
        variables = {name: str(value) for name, value in variables.items()}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "GLOO_", "NCCL_"))}
        if Version(version("ray")) < Version("2.61"):  # its clients send no token unless they are told to
            inherited["RAY_AUTH_MODE"] = "token"
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.log = folder / f"{time.monotonic_ns()}.log"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                list(map(str, arguments)),
                cwd=folder,
                env=inherited | {"HOME": str(folder), "PATH": path} | variables,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self.family, self.listened = {psutil.Process(self.process.pid)}, set()

    @property
    def output(self):
        return self.log.read_text()

    def look(self):
        with suppress(psutil.Error):
            self.family |= set(psutil.Process(self.process.pid).children(recursive=True))
        pids = {process.pid for process in self.family}
        self.listened |= {
            c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids
        }

    def until(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        for turn in count():
            if condition():
                return
            assert time.monotonic() < deadline, self.output
            if turn % 4 == 0:  # looking takes the cores from what is looked at
                self.look()
            time.sleep(0.25)

    def while_running(self, condition):
        self.until(lambda: condition() or self.process.poll() is not None)
        assert self.process.poll() is None, self.output

    def wait(self):
        self.until(lambda: self.process.poll() is not None)
        return self.process.returncode

    def survivors(self):
        def alive(process):
            with suppress(psutil.Error):
                return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

        return list(filter(alive, self.family))

    def named(self, title):
        """Its living processes whose command line has this in it."""
        self.look()
        found = []
        for process in self.survivors():
            with suppress(psutil.Error):
                found += [process] * (title in " ".join(process.cmdline()))
        return found

    def kill_named(self, title):
        for process in self.named(title):
            with suppress(psutil.Error):
                process.kill()

    def kill(self):
        self.kill_named("")
        self.process.stdin.close()
        self.process.wait()

    @property
    def only_on_loopback(self):
        return bool(self.listened) and all(ip.endswith("127.0.0.1") or ip == "::1" for ip in self.listened)


@pytest.fixture
def start(tmp_path):
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # if it were ignored, commands would inherit that
    commands = []

    def started(*arguments, **variables):
        commands.append(Command(arguments, tmp_path, **variables))
        return commands[-1]

    yield started
    for command in commands:
        command.kill()


@pytest.fixture(scope="session")
def attempts_to_leave():
    """Counts the attempts to reach another host, as the kernel does where loopback is the only network."""

    def attempts():
        names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
        return dict(zip(names, values, strict=True))["OutNoRoutes"]

    isolated = sys.platform == "linux" and [n for n, s in psutil.net_if_stats().items() if s.isup] == ["lo"]
    return attempts if isolated else None


@pytest.fixture
def no_other_host(attempts_to_leave):
    """`test_privacy.py` says whether this checks anything here."""
    before = attempts_to_leave and attempts_to_leave()
    yield
    assert not attempts_to_leave or attempts_to_leave() == before


SLOW = """
import os
import time

from torch import nn

class build(nn.Sequential):
    def __init__(self, classes, input_size):
        size = input_size[0] * input_size[1]
        super().__init__(nn.Flatten(), nn.Dropout(0.2), nn.Linear(size, 99), nn.Linear(99, classes))

    def forward(self, scans):
        if self.training and os.path.exists({path!r}):
            time.sleep(0.1)
        return super().forward(scans)
"""


@pytest.fixture
def brake(tmp_path, monkeypatch):
    """While this file exists, the network `slow:build` takes long enough over an epoch to be killed in it."""
    (path := tmp_path / "brake").touch()
    (tmp_path / "slow.py").write_text(SLOW.format(path=str(path)))
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("slow", None)
    return path


@pytest.fixture
def flags(tiny):
    assignments = (f"--set={key}={value}" for key, value in tiny["settings"].items())
    return ["--preset", "small", *assignments]


@pytest.fixture
def unbroken(phantom_folder, tiny, without_ray, tmp_path):
    """Gives the predictions of a study trained in this process, on one thread as a worker has."""

    def predictions(**options):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with without_ray():
                study = hctnet_ray.cross_validate(
                    phantom_folder, tmp_path / "unbroken", quiet=True, **tiny | options
                )
        finally:
            torch.set_num_threads(threads)
        return study.predictions(next(iter(study.summary.methods)))

    return predictions


@pytest.fixture(scope="session")
def own_mounts():
    """A prefix that gives a command mounts of its own."""
    prefix = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    return prefix
