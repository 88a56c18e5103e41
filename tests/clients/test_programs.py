"""psql's backslash commands, pgbench, the Python example and the JDBC driver."""

import os
import subprocess
import sys
from pathlib import Path

URL = os.environ["AMPDB_URL"]
HERE = Path(__file__).parent


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def psql(*commands: str) -> str:
    flags = [f"--command={command}" for command in commands]
    return run("psql", "-XAtq", "--set=ON_ERROR_STOP=1", *flags, URL)


def test_psql_describes_and_copies(tmp_path: Path) -> None:
    source, copied = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text('id,name\n1,"Lovelace, Ada"\n2,\n')
    psql(
        "CREATE TABLE staff (id INTEGER PRIMARY KEY, name VARCHAR(20) DEFAULT 'x')",
        f"\\copy staff FROM '{source}' CSV HEADER",
        f"\\copy (SELECT * FROM staff ORDER BY id) TO '{copied}' CSV HEADER",
    )
    assert copied.read_text() == source.read_text()
    assert "dbc|dbc|UTF8|" in psql("\\l")
    assert "|staff|table|dbc\n" in psql("\\dt")
    described = psql("\\pset tuples_only off", "\\d staff")
    assert "id|integer||not null|\nname|character varying(20)|||'x'" in described
    assert "PRIMARY KEY" in described
    for command in ("\\d", "\\d+ staff", "\\dt+", "\\dn", "\\du", "\\di"):
        assert psql(command), command
    psql("DROP TABLE staff")


def test_pgbench() -> None:
    run("pgbench", "--initialize", "--quiet", URL)
    for protocol in ("simple", "extended", "prepared"):
        flags = ["--client=4", "--transactions=100", f"--protocol={protocol}"]
        report = run("pgbench", *flags, "--no-vacuum", URL)
        assert "actually processed: 400/400" in report
    sums = psql(
        "SELECT SUM(abalance) FROM pgbench_accounts",
        "SELECT SUM(bbalance) FROM pgbench_branches",
        "SELECT SUM(delta) FROM pgbench_history",
    )
    assert len(set(sums.split())) == 1
    assert "10/10" in run("pgbench", "--transactions=10", URL)
    run("pgbench", "--initialize", "--init-steps=d", URL)


def test_the_python_example() -> None:
    printed = run(sys.executable, HERE / "../../examples/arrow_copy.py", URL)
    assert printed == "{'sensor': [1, 2, 3], 'celsius': [20.5, None, 19.0]}\n"


def test_jdbc() -> None:
    jar = os.environ["JDBC_JAR"]
    assert run("java", "--class-path", jar, HERE / "Jdbc.java", URL) == "passed\n"
