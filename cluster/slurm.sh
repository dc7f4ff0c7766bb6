#!/usr/bin/env bash
#SBATCH --job-name=hctnet
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#
# A study on a Ray cluster that lasts as long as the Slurm job. Submit it from a folder that all nodes share,
# with this package's environment active. A job that is requeued, or submitted again, resumes.
#
#   sbatch cluster/slurm.sh cv /data/scans --out /shared/study
#
# To use the image of cluster/Dockerfile instead: HCTNET_IN="apptainer exec --nv hctnet-ray.sif" sbatch ...
set -euo pipefail
read -ra inside <<<"${HCTNET_IN:-}"

private=$(mktemp -d "$PWD/.ray-XXXXXX")
scratch=/tmp/hctnet-$SLURM_JOB_ID  # on each node, for its copy of the scans and Ray's own files
steps=()

clean_up() {
  kill "${steps[@]}" 2>/dev/null || true
  wait
  srun --overlap rm -rf "$scratch" || rm -rf "$scratch"
  rm -rf "$private"
}
trap clean_up EXIT
srun install --directory --mode=700 "$scratch"

export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$private/token RAY_USAGE_STATS_ENABLED=0
export HCTNET_CACHE=${HCTNET_CACHE:-$scratch/cache} XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$RAY_AUTH_TOKEN_PATH"
# Ray asks cloud metadata addresses who hosts it, unless its home holds this file.
echo '{}' >"$private/ray_bootstrap_config.yaml"
ln -s "$HOME/.aws" "$HOME/.local" "$private"

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head=$(getent ahostsv4 "${nodes[0]}" | awk 'NR == 1 { print $1 }')
port=$((20000 + SLURM_JOB_ID % 10000))

# Ray would count the whole node's memory, of which Slurm gives the job a part.
mebibytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}
memory=(--object-store-memory=$((512 << 20)))
((mebibytes == 0)) || memory+=(--memory=$(((mebibytes << 20) * 7 / 10)))

start_node() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    "${inside[@]}" env HOME="$private" ray start --block --min-worker-port=0 --max-worker-port=0 "${memory[@]}" \
    --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" "${@:2}" >"$private/$1.log" 2>&1 &
  steps+=($!)
}

await_node() {
  for _ in {1..120}; do
    grep -q 'Ray runtime started' "$private/$1.log" && return
    sleep 1
  done
  cat "$private/$1.log"
  exit 1
}

start_node "${nodes[0]}" --head --node-ip-address="$head" --port="$port" --include-dashboard=false \
  --temp-dir="$scratch"
await_node "${nodes[0]}"
for node in "${nodes[@]:1}"; do start_node "$node" --address="$head:$port"; done
for node in "${nodes[@]:1}"; do await_node "$node"; done

"${inside[@]}" hctnet "$@" --address "$head:$port"
