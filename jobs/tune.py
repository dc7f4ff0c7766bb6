"""`hctnet tune` as the entry point of a Ray job. Paths are those of the cluster's machines.

ray job submit --address http://127.0.0.1:8265 --working-dir . -- \\
    python jobs/tune.py /data/scans --out /data/study --preset small
"""

import sys

from hctnet_ray.cli.main import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
