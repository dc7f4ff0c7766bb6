import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest


class Command:
    """A process with a new home and none of the variables that quieten Ray, and all that it starts."""

    def __init__(self, arguments, folder, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "GLOO_", "NCCL_"))}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.log = folder / f"{time.monotonic_ns()}.log"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                list(map(str, arguments)),
                cwd=folder,
                env=inherited | {"HOME": str(folder), "PATH": path} | variables,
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

    def until(self, condition, seconds=600):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.output
            self.look()
            time.sleep(0.5)

    def wait(self):
        self.until(lambda: self.process.poll() is not None)
        return self.process.returncode

    def survivors(self):
        def alive(process):
            with suppress(psutil.Error):
                return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

        return list(filter(alive, self.family))

    def kill(self):
        self.look()
        for process in self.survivors():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()

    @property
    def only_on_loopback(self):
        return bool(self.listened) and all(ip.endswith("127.0.0.1") or ip == "::1" for ip in self.listened)


@pytest.fixture
def start(tmp_path):
    commands = []

    def started(*arguments, **variables):
        commands.append(Command(arguments, tmp_path, **variables))
        return commands[-1]

    yield started
    for command in commands:
        command.kill()


@pytest.fixture
def no_other_host():
    """Where loopback is the only network, the kernel counts each attempt to reach any other."""

    def attempts():
        names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
        return dict(zip(names, values, strict=True))["OutNoRoutes"]

    isolated = sys.platform == "linux" and [n for n, s in psutil.net_if_stats().items() if s.isup] == ["lo"]
    before = isolated and attempts()
    yield
    assert not isolated or attempts() == before


@pytest.fixture
def flags(tiny):
    assignments = (f"--set={key}={value}" for key, value in tiny["settings"].items())
    return ["--preset", "small", *assignments]
