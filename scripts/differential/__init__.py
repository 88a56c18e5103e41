"""Compares the answers of ampdb and DuckDB to seeded random queries."""
