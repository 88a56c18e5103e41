"""Times ampdb beside DuckDB, ClickHouse and PostgreSQL. Run it with `python3 -m scripts.peers`."""
