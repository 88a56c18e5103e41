#!/usr/bin/env bash
# Installs psql, pgbench, psycopg, asyncpg, SQLAlchemy, pandas and the JDBC driver, and runs tests/clients
# against a fresh daemon. Arguments go to pytest. Needs a release build and apt.
set -euo pipefail
# shellcheck source=scripts/daemon.sh
source "$(dirname "$0")/daemon.sh"

install_program psql postgresql-client
install_program pgbench postgresql
install_program openssl openssl
install_python_packages --requirement "$root/tests/clients/requirements.txt"
install_jdbc_driver
start_daemon --amps "${AMPDB_TEST_AMPS:-3}"
AMPDB_URL=${urls[0]} "$tools/venv/bin/python" -B -m pytest -q -p no:cacheprovider \
    --basetemp "$scratch/pytest" "$root/tests/clients" "$@"
