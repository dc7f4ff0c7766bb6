"""One command at a time on a remote folder. S3 has no locks, so the holder keeps rewriting an object."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hctnet_ray.storage.mirror import Mirror
from hctnet_ray.storage.remote import patiently

NAME = ".lock"
BEAT_S = 2.0
MISSED_BEATS = 5  # after which its holder counts as dead. No two clocks are compared


class Taken(Exception):
    """Another command holds the lease."""


class _Lease:
    def __init__(self, mirror: Mirror) -> None:
        self.object, self.holder = mirror.remote / NAME, _name_of(mirror)

    def take(self) -> None:
        """The caller has locked the mirror, so an earlier holder on the same mirror is dead."""
        if (seen := self.object.read()) and not seen.startswith(self.holder):
            for _ in range(2 * MISSED_BEATS):
                time.sleep(BEAT_S / 2)
                if not (now := self.object.read()):
                    break
                if now != seen:
                    raise Taken
        self.renew()
        time.sleep(BEAT_S / 4)  # of two that began together, the later write stands
        if not self.is_ours():
            raise Taken

    def renew(self) -> None:
        self.object.write(self.holder + secrets.token_hex(8).encode())

    def is_ours(self) -> bool:
        return (self.object.read() or self.holder).startswith(self.holder)


@contextmanager
def leased(mirror: Mirror, prepare: Callable[[], None]) -> Iterator[None]:
    """Hold the remote folder, call `prepare`, and from then on send it what changes in the mirror."""
    lease, stop, lost = _Lease(mirror), threading.Event(), mirror.taken_over

    def beat() -> None:
        lease.renew() if lease.is_ours() else lost.set()

    def send() -> None:
        beat()
        mirror.require_ours()
        mirror.push()

    def repeating(work: Callable[[], None]) -> threading.Thread:
        def repeat() -> None:
            while not (stop.wait(BEAT_S) or lost.is_set()):
                with suppress(OSError):  # tried again, and the last push reports what is still wrong
                    work()

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        return thread

    with mirror.remote.reaching():
        lease.take()
    threads = [repeating(beat)]
    try:
        prepare()
        threads.append(repeating(mirror.push))
        try:
            yield
        except KeyboardInterrupt:
            with suppress(OSError):
                send()
            raise
        except Exception:
            patiently(send)
            raise
        patiently(send)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
        with suppress(OSError):
            if lease.is_ours():
                lease.object.delete()


def _name_of(mirror: Mirror) -> bytes:
    path = mirror.root / ".name"
    if not path.exists() or len(path.read_bytes()) != 32:
        mirror.root.mkdir(exist_ok=True)
        path.write_text(secrets.token_hex(16))
    return path.read_bytes()
