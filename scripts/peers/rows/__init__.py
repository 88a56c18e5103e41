"""The rows of the table. Each module registers its own with `@row`."""

from importlib import import_module

# In the order of the table.
MODULES = ("loads", "surrogates", "scans", "scan_shapes", "tpch", "files", "single_rows")


def register() -> None:
    for module in MODULES:
        import_module(f"{__name__}.{module}")
