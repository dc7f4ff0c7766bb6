"""Runs a command in a new Python process, for a caller who has imported Ray already.

Ray decides at import whether it may keep to loopback, and has no public way to change that afterwards.
"""

import codecs
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

from hctnet_ray.errors import StudyError

Result = TypeVar("Result")


def in_own_process(call: Callable[[], Result]) -> Result:
    """Make a picklable call in a child, whose output, result, error and Ctrl-C pass as if it ran here."""
    with tempfile.TemporaryDirectory(prefix="hctnet-call-") as folder:
        path = Path(folder, "call")
        path.write_bytes(pickle.dumps(call))
        paths = os.pathsep.join(entry or os.curdir for entry in sys.path)
        child = subprocess.Popen(
            [sys.executable, "-u", "-m", __name__, path],
            env=os.environ | {"PYTHONPATH": paths, "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # or a terminal's Ctrl-C would reach it twice
        )
        pipes = (child.stdout, sys.stdout), (child.stderr, sys.stderr)
        relays = [threading.Thread(target=_relay, args=pipe, daemon=True) for pipe in pipes]
        for relay in relays:
            relay.start()
        assert child.stdin is not None
        try:
            child.wait()
        finally:
            child.stdin.close()  # which interrupts a child that is still at work
            child.wait()
            for relay in relays:
                relay.join(1)
        if not (answer := path.with_name("answer")).exists():
            raise StudyError("The study's process died. Make the same call again to resume.")
        result, error = pickle.loads(answer.read_bytes())
    if error:
        raise error
    return result


def _relay(source: IO[bytes], target: IO[str]) -> None:
    """Copy text as it comes. A notebook shows only what goes through Python's own streams."""
    with source:
        for text in codecs.iterdecode(iter(lambda: os.read(source.fileno(), 4096), b""), "utf-8", "replace"):
            target.write(text)
            target.flush()


def _main(path: Path) -> None:
    def interrupt_when_abandoned() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_when_abandoned, daemon=True).start()
    answer: tuple[Any, Exception | None]
    try:
        answer = pickle.loads(path.read_bytes())(), None
    except KeyboardInterrupt:
        return
    except Exception as error:
        error.add_note(f"In the study's own process:\n{traceback.format_exc()}")
        answer = None, error
    path.with_name("answer").write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
