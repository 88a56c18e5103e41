#!/usr/bin/env bash
# Runs the full forms of the tests whose short forms run in CI. Arguments choose among the parts.
set -euo pipefail
cd "$(dirname "$0")/.."

run_test() {
    cargo test --release --quiet --test "$1" -- --include-ignored --no-capture "$2"
}

[ $# -gt 0 ] || set -- crashes kills statements timings
for part in "$@"; do
    case $part in
    crashes)
        # 5,000 seeds of 20 crashes. A crashed engine leaks its memory, so each process takes a share.
        for first in $(seq 0 250 4999); do
            AMPDB_SEED=$first AMPDB_SEEDS=250 run_test simulation random_crashes
        done
        ;;
    kills) AMPDB_KILLS=500 run_test daemon kills_under_load ;;
    statements) AMPDB_STATEMENTS=1000000 run_test daemon one_statement_transactions_never_deadlock ;;
    timings) run_test daemon end_within_100_ms ;;
    *)
        echo "there is no part $part: choose from crashes, kills, statements and timings" >&2
        exit 2
        ;;
    esac
done
