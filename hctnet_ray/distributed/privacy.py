"""Keeps a Ray that we start from contacting other hosts, or listening to them.

Left alone, Ray reports usage, asks cloud metadata addresses who hosts it, probes a public resolver for its
own address, and listens on every interface.
"""

import os
import secrets
import site
from contextlib import suppress
from pathlib import Path

from hctnet_ray.files import write_text

LOOPBACK = "127.0.0.1"


def read_at_import(is_ours: bool) -> dict[str, str]:
    """Give the variables that Ray reads once, for a Ray on this machine that we start or only join."""
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, this means "loopback only"
    if is_ours:  # older versions want no token unless they are told to
        variables["RAY_AUTH_MODE"] = os.environ.get("RAY_AUTH_MODE", "token")
    return variables


def private_environment(cache: Path) -> dict[str, str]:
    """For Ray's own processes."""
    # No switch stops the metadata requests. Ray skips them if its home holds a cluster's configuration.
    home = cache / "ray-home"
    write_text(home / "ray_bootstrap_config.yaml", "{}\n")
    with suppress(FileExistsError):  # workers need the user's keys to S3
        (home / ".aws").symlink_to(Path.home() / ".aws")
    environment = {
        "HOME": str(home),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        **read_at_import(is_ours=True),
        "RAY_worker_niceness": "0",  # at Ray's 15, any other busy program all but stops the training
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # or older versions warn that this will be the default
        # Our jobs cannot use the workers that Ray starts ahead, and `ray.init` hangs if one of them dies.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_GRAFANA_HOST": "DISABLED",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    if "RAY_AUTH_TOKEN" not in os.environ and "RAY_AUTH_TOKEN_PATH" not in os.environ:
        environment["RAY_AUTH_TOKEN_PATH"] = str(_users_token())
    return environment


def _users_token() -> Path:
    """Where Ray's clients look for it, which is not in the private home."""
    path = Path.home() / ".ray" / "auth_token"
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return path
