#!/bin/bash
#SBATCH --job-name=coherence
#SBATCH --nodes=1
#SBATCH --time=40
#SBATCH --ntasks-per-node=4
#SBATCH --account=ACCOUNT
#SBATCH --exclusive
#SBATCH --gpus-per-node=4

# A coherence sweep for a Slurm site with 4 NVIDIA GPUs a node.
# Note: It has not been run on such a site. Load your CUDA-aware MPI before you submit it.
#
# Submit:  sbatch THIS_FILE [FOLDER]
# The report is FOLDER/matrix.html. Name an earlier job's folder to resume it.
# Made by: coherence jobs --site=nvidia --account=ACCOUNT --rocm=12.8,13.0 --python=python3

python=python3
out=${1:-reports/sweep-$SLURM_JOB_ID}
options=(--backend cuda)
launches=41 # the most for one run; a test that crashes or hangs takes two more
seconds=2280 # for all configurations; the rest of the job's time is for the report

# One line for each configuration: name, CPE, version, variables.
each_configuration() {
    "$1" cuda-12.8 '' 12.8
    "$1" cuda-13.0 '' 13.0
}

run_configuration() {
    configuration=$1 cpe=$2 version=$3
    echo "=== $configuration${cpe:+, CPE $cpe}${version:+, version $version}"
    load "cuda/$version"
    for setting in "${@:4}"; do
        if [[ $setting == *=* ]]; then export "${setting?}"; else unset "$setting"; fi
    done

    run_tests "$configuration" one --require device-mpi
    run_tests "$configuration.all-gpus" all --require 'device-mpi,multi-gpu' --family multi-gpu --family descriptors --family generated-multi-gpu --family random
    rm -f "$out/$configuration.pending.failed"
}

# launch one|all WORDS...: Python on every rank, each seeing one GPU or all of them.
launch() {
    local left=$((deadline - SECONDS))
    ((left > 0)) || return
    timeout --kill-after=10 "$left" \
        srun --nodes=1 --ntasks=4 --ntasks-per-node=4 --kill-on-bad-exit=1 --export=ALL \
        bash -c "$(declare -f rank); rank \"\$@\"" rank "$1" "$python" "${@:2}" </dev/null
}

# What each rank does before it starts Python.
rank() {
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
        launch "$2" -m coherence doctor --backend cuda 2>&1 | tee -a "$log"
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
