"""The `hctnet` executable, and how each kind of failure ends it."""

import gc
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from typer import Typer

from hctnet_ray.cli import data, machine, models, studies
from hctnet_ray.distributed.device import keep_freed_memory
from hctnet_ray.errors import InputError, StudyError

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
    gc.set_threshold(100_000)  # or imports spend a third of their time collecting
    keep_freed_memory()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, prog_name="hctnet")
    except InputError as error:
        _fail(2, f"Error: {error}")
    except (StudyError, OSError) as error:
        _fail(1, f"Error: {error}")
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            _fail(128 + signal.SIGINT, "Stopped. Run the same command again to resume.")
        raise


def _fail(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
