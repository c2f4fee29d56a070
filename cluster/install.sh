#!/bin/sh
# `ray up` runs this on every node. It installs the checkout with its pinned dependencies.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
home=$HOME/.raysweep
mkdir -p "$home"

if ! cmp -s "$checkout/cluster/constraints.txt" "$home/installed.txt"; then
    "${PYTHON:-python3}" -m venv "$home/venv"
    "$home/venv/bin/pip" install --quiet --constraint "$checkout/cluster/constraints.txt" \
        --editable "$checkout[aws,coco]"
    cp "$checkout/cluster/constraints.txt" "$home/installed.txt"
fi

cat >"$home/environment" <<'END'
export RAY_USAGE_STATS_ENABLED=0
export RAY_JOB_STOP_WAIT_TIME_S=60
unset OMP_NUM_THREADS
ulimit -n "$(ulimit -H -n)"
END

# `ray down` and `ray attach` look for Ray on the login shell's path.
line='export PATH="$HOME/.raysweep/venv/bin:$PATH"'
grep -qsxF "$line" "$HOME/.bashrc" || echo "$line" >>"$HOME/.bashrc"
