"""A DuckDB connection, and the user's text written safely into its queries."""

import glob
from functools import cache
from pathlib import Path

import duckdb


@cache
def _database() -> duckdb.DuckDBPyConnection:
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={**offline, "temp_directory": ""})


def connect() -> duckdb.DuckDBPyConnection:
    """A connection of the caller's own, which downloads nothing, prints nothing and writes no files."""
    connection = _database().cursor()
    connection.execute("SET enable_progress_bar = false")
    return connection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def path_literal(path: Path) -> str:
    """One local file, which DuckDB will take neither for a pattern nor for a URL."""
    return literal(glob.escape(str(path.absolute())))
