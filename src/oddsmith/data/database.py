"""A DuckDB connection, the user's text written safely into its queries, and results as arrays."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from oddsmith.data.columns import Array
from oddsmith.diagnostics import OddsmithError

if TYPE_CHECKING:
    import duckdb

Connection: TypeAlias = "duckdb.DuckDBPyConnection"
Relation: TypeAlias = "duckdb.DuckDBPyRelation"

_OPEN: ContextVar["Connection | None"] = ContextVar("database", default=None)


@contextmanager
def connect() -> Iterator[Connection]:
    """A database in memory, which downloads nothing, prints nothing, and neither writes nor caches files.

    Starting one takes as long as reading a small file, so a connection within another shares its database.
    """
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    config: dict[str, Any] = {**offline, "temp_directory": "", "enable_external_file_cache": False}
    outer = _OPEN.get()
    try:
        with duckdb.connect(config=config) if outer is None else outer.cursor() as database:
            database.execute("SET enable_progress_bar = false")
            _OPEN.set(database)
            yield database
    except duckdb.OutOfMemoryException as error:
        raise OddsmithError("The columns do not fit in memory. Use fewer columns or rows.") from error
    except duckdb.Error as error:
        raise damaged(error) from error
    finally:
        _OPEN.set(outer)


def damaged(error: Exception) -> OddsmithError:
    """The error for a file that its format's library cannot read, with the library's reason."""
    reason = str(error).partition("\n")[0][:200]
    return OddsmithError(f"The file is damaged or incomplete ({reason!r}). Save or copy it again.")


def fetch_arrays(relation: Relation) -> list[Array]:
    """The relation's columns in order. One that has nulls is a masked array."""
    return list(relation.fetchnumpy().values())


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def path_literal(path: Path) -> str:
    """One local file, which DuckDB will take neither for a pattern nor for a URL."""
    return literal(glob.escape(str(path.absolute())))
