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
# With Cray MPICH it turns GPU support on, unless you have exported MPICH_GPU_SUPPORT_ENABLED=0.
# Export your site's own variables before you submit; docs/install.md has Frontier's.
#
# Note: It has not been run on AMD GPUs. `coherence jobs` writes scripts that know a site's
# modules and binding, sweep versions, and resume after a crash.

results=reports/job-$SLURM_JOB_ID.jsonl
mkdir -p reports

gtl=libmpi_gtl_hsa
[[ -e /dev/nvidiactl ]] && gtl=libmpi_gtl_cuda
case " $* " in
*" --backend"[\ =]"hip "*) gtl=libmpi_gtl_hsa ;;
*" --backend"[\ =]"cuda "*) gtl=libmpi_gtl_cuda ;;
*" --backend"[\ =]"sim "*) gtl= ;;
esac

# Without this, a Cray loads its default libraries whatever the modules say.
if [[ $CRAY_LD_LIBRARY_PATH ]]; then
    export LD_LIBRARY_PATH=$CRAY_LD_LIBRARY_PATH${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi
# Cray MPICH takes device pointers only with its switch on and its GPU library in each rank.
preload=()
if [[ $CRAY_MPICH_ROOTDIR && $gtl && $MPICH_GPU_SUPPORT_ENABLED != 0 ]]; then
    export MPICH_GPU_SUPPORT_ENABLED=${MPICH_GPU_SUPPORT_ENABLED:-1}
    gtl=$CRAY_MPICH_ROOTDIR/gtl/lib/$gtl.so
    if [[ $LD_PRELOAD != *libmpi_gtl_* ]]; then
        if [[ ! -r $gtl ]]; then
            echo "Cray MPICH's GPU library $gtl is missing. Load a cray-mpich that has it," \
                "or export MPICH_GPU_SUPPORT_ENABLED=0 to run without GPU-aware MPI." >&2
            exit 3
        fi
        lacks=$(ldd "$gtl" 2>/dev/null | awk '/=> not found/ { print $1; exit }')
        if [[ $lacks ]]; then
            echo "$gtl needs $lacks. Load the ROCm or CUDA that this cray-mpich is built for." >&2
            exit 3
        fi
        preload=(env "LD_PRELOAD=$gtl${LD_PRELOAD:+:$LD_PRELOAD}")
    fi
fi

# Every rank sees all GPUs and picks its own.
srun -n 8 --kill-on-bad-exit=1 "${preload[@]}" python -m coherence.run --out "$results" "$@"
launch=$?

# A launcher can mangle an exit code. Where it reports a failure, the results say which.
if ((launch != 0)) && [[ -s $results ]]; then
    python -m coherence report "$results" --status >/dev/null || exit
fi
exit "$launch"
