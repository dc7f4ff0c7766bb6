"""The `hctnet` executable, and how each kind of failure ends it."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from typer import Typer

from hctnet_ray.cli import data, machine, models, studies
from hctnet_ray.distributed.device import collect_rarely, keep_freed_memory
from hctnet_ray.errors import InputError, StudyError

STOPPED = "Stopped. Run the same command again to resume."

app = Typer(
    help="From a folder of retinal OCT scans to a trustworthy comparison of models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    studies.demo,
    data.inspect,
    studies.cv,
    studies.tune,
    studies.report,
    studies.compare,
    models.predict,
    models.evaluate,
    models.export,
    data.features,
    machine.cache,
    machine.doctor,
):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    collect_rarely()
    atexit.register(gc.freeze)  # or Python would search all of torch for garbage as it exits
    keep_freed_memory()
    terminated = False

    def terminate(*_: object) -> NoReturn:
        """Speaks before it tidies up, since `ray job stop` allows only three seconds."""
        nonlocal terminated
        terminated = True
        os.write(2, f"{STOPPED}\n".encode())
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, terminate)
    try:
        app(arguments, prog_name="hctnet")
    except InputError as error:
        _fail(2, f"Error: {error}")
    except (StudyError, OSError) as error:
        _fail(1, f"Error: {error}")
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT and not terminated:
            _fail(128 + signal.SIGINT, STOPPED)
        raise


def _fail(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
