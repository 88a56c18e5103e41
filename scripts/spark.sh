#!/usr/bin/env bash
# Installs pyspark and the JDBC driver, and runs examples/spark_shards.py against three fresh daemons.
# Needs a release build and apt.
set -euo pipefail
# shellcheck source=scripts/daemon.sh
source "$(dirname "$0")/daemon.sh"

install_python_packages pyspark
install_jdbc_driver
for _ in 1 2 3; do
    start_daemon --amps 2 --memory 512M
done
export SPARK_LOCAL_IP=127.0.0.1 PYSPARK_PYTHON=$tools/venv/bin/python
"$PYSPARK_PYTHON" "$root/examples/spark_shards.py" "${urls[@]}" | tee "$scratch/output"
# Spark marks with a star each filter that it leaves wholly to the daemon.
grep -qF '*LessThan(shop,10)' "$scratch/output"
