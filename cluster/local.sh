#!/usr/bin/env bash
# A Ray head on this machine: loopback only, protected by the token in ~/.ray/auth_token.
# It stays in the foreground, and stops on Ctrl-C or SIGTERM. Arguments go to `ray start`.
#
#   cluster/local.sh &
#   ray job submit --address http://127.0.0.1:8265 --working-dir . -- \
#     python jobs/cv.py /data/scans --out /data/study
set -euo pipefail

python="$(cd "$(dirname "$0")/.." && pwd)/.venv/bin/python"
[[ -x $python ]] || python=python3
exec "$python" -m hctnet_ray.distributed.head "$@"
