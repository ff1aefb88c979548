#!/bin/bash
#SBATCH --job-name=coherence
#SBATCH --nodes=1
#SBATCH --time=60
#SBATCH --ntasks-per-node=8
#SBATCH --account=ACCOUNT
#SBATCH --partition=batch
#SBATCH --exclusive

# A coherence sweep for Frontier (OLCF).
# Note: Written from the site's guide. It has not been run on Frontier.
#
# Submit:  sbatch THIS_FILE [FOLDER]
# The report is FOLDER/matrix.html. Name an earlier job's folder to resume it.
# Made by: coherence jobs --site=frontier --account=ACCOUNT --rocm=24.11:6.2.4,25.09:6.4.2,26.03:7.0.2 --python=python3

python=python3
out=${1:-reports/sweep-$SLURM_JOB_ID}
options=(--backend hip)
launches=41 # the most for one run; a test that crashes or hangs takes two more
seconds=3480 # for all configurations; the rest of the job's time is for the report

# One line for each configuration: name, CPE, version, variables.
each_configuration() {
    "$1" rocm-6.2.4-cpe-24.11 24.11 6.2.4
    "$1" rocm-6.4.2-cpe-25.09 25.09 6.4.2
    "$1" rocm-7.0.2-cpe-26.03 26.03 7.0.2
}

run_configuration() {
    configuration=$1 cpe=$2 version=$3
    echo "=== $configuration${cpe:+, CPE $cpe}${version:+, version $version}"
    load "cpe/$cpe"
    load_cray_mpi
    load "rocm/$version"
    load craype-accel-amd-gfx90a
    # Without this, programs load the system's default libraries whatever the modules say.
    if [[ $CRAY_LD_LIBRARY_PATH ]]; then
        export LD_LIBRARY_PATH=$CRAY_LD_LIBRARY_PATH${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    fi
    export MPICH_GPU_SUPPORT_ENABLED=1
    [[ -v GTL_ENABLE_HSA_IPC_SIGNAL_CACHE ]] || export GTL_ENABLE_HSA_IPC_SIGNAL_CACHE=1
    [[ -v HSA_ENABLE_IPC_MODE_LEGACY ]] || export HSA_ENABLE_IPC_MODE_LEGACY=1
    [[ -v HSA_DISABLE_IPC_MODE_LEGACY ]] || export HSA_DISABLE_IPC_MODE_LEGACY=0
    for setting in "${@:4}"; do
        if [[ $setting == *=* ]]; then export "${setting?}"; else unset "$setting"; fi
    done
    check_gtl
    [[ $version ]] && options+=(--expect-rocm "${version%%[!0-9.]*}")

    run_tests "$configuration" one --require host-access,device-mpi
    run_tests "$configuration.all-gpus" all --require 'host-access,device-mpi,multi-gpu' --family multi-gpu --family descriptors --family generated-multi-gpu --family random
    rm -f "$out/$configuration.pending.failed"
}

# launch one|all WORDS...: Python on every rank, each seeing one GPU or all of them.
launch() {
    local left=$((deadline - SECONDS))
    ((left > 0)) || return
    local gpus=(--cpus-per-task=7 --gpus-per-task=1 --gpu-bind=closest)
    [[ $1 == all ]] && gpus=(--cpus-per-task=7 --gpus-per-node=8 '--cpu-bind=mask_cpu:0xfe000000000000,0xfe00000000000000,0xfe0000,0xfe000000,0xfe,0xfe00,0xfe00000000,0xfe0000000000')
    timeout --kill-after=10 "$left" \
        srun --nodes=1 --ntasks=8 --ntasks-per-node=8 --kill-on-bad-exit=1 --export=ALL \
        "${gpus[@]}" \
        bash -c "$(declare -f rank); rank \"\$@\"" rank "$1" "$python" "${@:2}" </dev/null
}

# What each rank does before it starts Python.
rank() {
    # Preloaded, so that one build of mpi4py works with every configuration's Cray MPICH.
    export LD_PRELOAD=$CRAY_MPICH_ROOTDIR/gtl/lib/libmpi_gtl_hsa.so${LD_PRELOAD:+:$LD_PRELOAD}
    exec "${@:2}"
}

# run_tests NAME one|all OPTIONS...: resumes after a crash or a hang, while the results grow.
run_tests() {
    local results=$out/$1.jsonl log=$out/$1.log idle=0 before try
    rm -f "$out/$1.failed"
    finished "$results" && return
    : >"$log"
    for ((try = 1; try <= launches; try++)); do
        before=$(size "$results")
        launch "$2" -m coherence.run "${options[@]}" "${@:3}" --resume --out "$results" 2>&1 |
            tee -a "$log"
        finished "$results" && return
        # A launch that adds nothing gets one more chance, unless the kit itself refused.
        if [[ $(size "$results") != "$before" ]]; then idle=0; else idle=$((idle + 1)); fi
        ((idle > 1)) && break
        ((idle == 1)) && grep -q '^coherence: ' "$log" && break
    done
    if ((SECONDS >= deadline)); then
        fail "$1" "its share of the job's time ran out"
    elif ((try > launches)); then
        fail "$1" "still unfinished after $launches launches"
    else
        fail "$1" "$(sed -n 's/^coherence: //p' "$log" | tail -n 1 | grep . ||
            echo "the launch failed; see $1.log")"
        launch "$2" -m coherence doctor --backend hip 2>&1 | tee -a "$log"
    fi
}

finished() { [[ -f $1 && $(tail -n 1 "$1") == '{"type":"end"'*'}' ]]; }
size() { if [[ -f $1 ]]; then wc -c <"$1"; else echo 0; fi; }
fail() { echo "$1: $2" >&2 && echo "$2" >"$out/$1.failed"; }

give_up() {
    fail "$configuration" "$1"
    rm -f "$out/$configuration.pending.failed"
    exit
}

# A name that ends in a slash has no version: the site's default is meant.
load() { module load "${1%/}" || give_up "the module ${1%/} did not load"; }

# mpi4py links one compiler's Cray MPICH, so keep the compiler that the job was submitted with.
compiler=${PE_ENV:-cray}

# A CPE's module may only change the defaults, so what is loaded already is loaded again.
load_cray_mpi() {
    [[ $CRAY_MPICH_ROOTDIR && ! $cpe ]] && return
    module load "PrgEnv-${compiler,,}"
    module load cray-mpich
}

check_gtl() {
    local gtl=$CRAY_MPICH_ROOTDIR/gtl/lib/libmpi_gtl_hsa.so lacks
    [[ $CRAY_MPICH_ROOTDIR ]] || give_up \
        "CRAY_MPICH_ROOTDIR is not set. Load a PrgEnv and cray-mpich, and submit again"
    [[ -r $gtl ]] || give_up \
        "Cray MPICH's GPU library $gtl is missing. Choose a cray-mpich that has it"
    lacks=$(ldd "$gtl" 2>/dev/null | awk '/=> not found/ { print $1; exit }')
    [[ ! $lacks ]] || give_up \
        "$gtl needs $lacks, which no loaded module has. Pair this version with another CPE"
}

# Until a configuration has run, a report of the folder shows it as missing.
mark_pending() {
    echo "the job ended before this configuration finished" >"$out/$1.pending.failed" || exit 2
    configurations=$((configurations + 1))
}

# A configuration gets an equal share of the time that is left, so a hang cannot use it all.
run_with_deadline() {
    deadline=$((SECONDS + (seconds - SECONDS) / configurations))
    configurations=$((configurations - 1))
    (run_configuration "$@") # a subshell, so that no module or variable reaches the next
}

for init in "$MODULESHOME/init/bash" /etc/profile.d/{lmod,modules}.sh; do
    # shellcheck source=/dev/null
    ! command -v module >/dev/null && [[ -r $init ]] && source "$init"
done
# Found now, since a module may put another Python first.
if ! python=$(command -v "$python") || ! "$python" -m coherence --version; then
    echo "This Python lacks the kit. Activate its environment, or set python= in this script." >&2
    exit 3
fi
mkdir -p -- "$out" && out=$(realpath -- "$out") || exit 2
configurations=0
each_configuration mark_pending
each_configuration run_with_deadline

# The status comes from the results, since launchers mangle exit codes.
echo "Report: $out/matrix.html"
"$python" -m coherence report "$out" --out "$out/matrix.html" --status
