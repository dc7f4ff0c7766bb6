"""Becomes a token-protected Ray head that only this machine can reach. `cluster/local.sh` calls it."""

import os
import sys
from pathlib import Path

from hctnet_ray.data.cache import cache_folder
from hctnet_ray.distributed.privacy import LOOPBACK, private_environment


def main() -> None:
    programs, cache = Path(sys.executable).parent, cache_folder()
    variables = os.environ | private_environment(cache)
    # A job's `python` must be this one.
    variables |= {"RAY_AUTH_MODE": "token", "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    command = [
        sys.executable,
        "-m",
        "ray.scripts.scripts",
        "start",
        "--head",
        "--block",
        "--disable-usage-stats",
    ]
    command += ["--node-ip-address", LOOPBACK, "--dashboard-host", LOOPBACK, *sys.argv[1:]]
    os.execve(sys.executable, command, variables)


if __name__ == "__main__":
    main()
