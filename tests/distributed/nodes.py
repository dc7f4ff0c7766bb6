"""A cluster on loopback: a head without cores, and workers that have their own caches and cannot see argv[1].

It obeys lines on standard input: `add`, and `remove` for the oldest worker node.
"""

import ctypes
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

from hctnet_ray.distributed.privacy import private_environment

CLONE_NEWNS = 0x20000

os.environ.update(private_environment(Path.cwd() / "head"))
from ray.cluster_utils import Cluster  # noqa: E402

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
subprocess.run(["mount", "-t", "tmpfs", "nothing", sys.argv[1]], check=True)
nodes, numbers = [], count()
print("listening", cluster.address, flush=True)
for line in sys.stdin:
    if line.strip() == "add":
        os.environ["HCTNET_CACHE"] = str(Path.cwd() / f"node{next(numbers)}")
        nodes.append(cluster.add_node(num_cpus=1))
    else:
        cluster.remove_node(nodes.pop(0), allow_graceful=False)
    print("done", flush=True)
