#!/usr/bin/env bash
# One rayca command on a Ray that spans a Slurm allocation. With rayca's environment active, and from a folder
# that all nodes see:
#   sbatch cluster/slurm.sh sweep tune_configs/tiger.yaml --out runs/tiger
# For GPUs, add --gpus-per-node=N before the script's name. A job that ran out of time goes on when submitted again.
#SBATCH --job-name=rayca
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --exclusive
#SBATCH --time=04:00:00
set -euo pipefail

# Other users can reach these ports, so the job has a token of its own. srun hands it to every node.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
gpus=${SLURM_GPUS_ON_NODE:-0}
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT

start() { # NODE, and then options of `ray start`
  srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    ray start --block --disable-usage-stats --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$gpus" "${@:2}" &
}

start "${nodes[0]}" --head --port="$port" --dashboard-host=127.0.0.1 # this script runs on that node too
until (exec 3<>"/dev/tcp/${nodes[0]}/$port") 2>/dev/null; do
  kill -0 $! # end the job if the head has failed
  sleep 1
done
for node in "${nodes[@]:1}"; do
  start "$node" --address="${nodes[0]}:$port"
done
sleep 10 # the head's port opens a little before its node is ready

rayca "$@" --address "${nodes[0]}:$port"
