#!/bin/bash
#SBATCH --job-name=coherence
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=20

# One run on one node with 8 GPUs, with whatever is loaded when you submit it. Load ROCm and a
# GPU-aware MPI, activate the kit's Python environment, and then:
#
#     sbatch --account=ACCOUNT --partition=PARTITION run.sbatch [OPTIONS OF `coherence run`]
#
# Note: It has not been run on AMD GPUs. `coherence jobs` writes scripts that know a site's
# modules and binding, sweep versions, and go on after a crash.

results=reports/job-$SLURM_JOB_ID.jsonl
mkdir -p reports

# Every rank sees all GPUs and picks its own.
srun -n 8 --kill-on-bad-exit=1 python -m coherence.run --out "$results" "$@"
launch=$?

# A launcher can mangle an exit code. Where it reports a failure, the results say which.
if ((launch != 0)) && [[ -s $results ]]; then
    python -m coherence report "$results" --status >/dev/null || exit
fi
exit "$launch"
