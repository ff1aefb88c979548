#!/bin/bash
# Stands in for the kit's Python, to show what a job script gives each rank. $PROBE is how each
# launch ends: finish, flaky (from the second on), abort, refuse, crash (after a line), or hang.
[[ $2 == coherence.run ]] || exit 0
results=${*: -1}
rank=${SLURM_PROCID:-0}
{ env -0 && printf 'ARGS=%s' "$(printf '%s\n' "$@")"; } >"$results.rank$rank"
((rank == 0)) || exit 0
echo launch >>"$results.launches"
case ${PROBE:-finish} in
finish) echo '{"type":"end","seconds":1}' >>"$results" ;;
flaky) (($(wc -l <"$results.launches") > 1)) && echo '{"type":"end"}' >"$results" ;;
abort) exit 16 ;;
refuse) echo "coherence: GPU support is off" >&2 && exit 3 ;;
crash) echo '{"type":"start"}' >>"$results" && exit 139 ;;
hang) exec sleep 600 ;;
esac
