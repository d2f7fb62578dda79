#!/usr/bin/env bash
# sbatch build.sbatch SOURCE INDEX MODEL, from a folder that every node shares. Submit it again to resume.
# Ask for memory on the command line: sbatch refuses --mem beside a --mem-per-cpu in this file, and the reverse.
#SBATCH --job-name=distimvh
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=4
#SBATCH --time=02:00:00
set -euo pipefail
: "${3:?usage: sbatch build.sbatch SOURCE INDEX MODEL}"

# Other users can reach these ports, so the cluster takes only holders of this job's certificate.
state=$(mktemp -d "$PWD/.dask.XXXXXX")
trap 'jobs -p | xargs -r kill || true; wait; rm -rf "$state"' EXIT
bash "${DEPLOY:-deploy}/make-certs.sh" "$state" >/dev/null
# shellcheck source=/dev/null
source "$state/tls.env"
dask=(--protocol tls --scheduler-file "$state/scheduler.json" --no-dashboard --dashboard-address 127.0.0.1:0)
if [ -n "${INTERFACE:-}" ]; then dask+=(--interface "$INTERFACE"); fi

dask scheduler --port 0 "${dask[@]}" &
scheduler=$!
until [ -s "$state/scheduler.json" ]; do
  kill -0 "$scheduler"
  sleep 0.2
done

# Each worker takes its cores' share of the job's memory on its own node, whether --mem or --mem-per-cpu set that.
worker() {
  local memory
  memory=$(python3 -c 'from distimvh.resources import allowed_memory as m; import sys; print(m(int(sys.argv[1])))' \
    "$((SLURM_CPUS_ON_NODE / SLURM_CPUS_PER_TASK))") || exit
  exec dask worker --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "$memory" --death-timeout 60 "$@"
}
# In SLURM 22.05 srun does not take --cpus-per-task from the job, and may bind each worker to one core.
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" bash -c "$(declare -f worker); worker \"\$@\"" worker "${dask[@]}" &

distimvh build "$1" "$2" --model "$3" --scheduler "$state/scheduler.json"
