"""Parquet files, read by DuckDB."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from oddsmith.data.categories import file_categoricals, order_notes
from oddsmith.data.columns import Table
from oddsmith.data.database import Connection, Relation, connect, fetch_arrays, path_literal
from oddsmith.data.frames import row_numbers, typed_table, unsupported
from oddsmith.data.names import Selection

_NESTED = frozenset({"list", "array", "struct", "map", "union", "variant"})
# How a column of each DuckDB type becomes one that NumPy holds.
_CONVERSIONS = {
    "decimal": "{}::DOUBLE",
    "timestamp with time zone": "make_timestamp(epoch_us({}))",
    "blob": "{}::VARCHAR",
    "uuid": "{}::VARCHAR",
    "time": "{}::VARCHAR",
}


def parquet_relation(
    database: Connection, path: Path, selection: Selection, rows: range | None = None
) -> tuple[Relation, list[str]]:
    """The selected columns as c0, c1, ..., and their names, which SQL would not tell apart by case."""
    within = (
        "" if rows is None else f"WHERE file_row_number >= {rows.start} AND file_row_number < {rows.stop}"
    )
    whole = database.sql(f"FROM read_parquet({path_literal(path)}, hive_partitioning = false) {within}")
    positions = selection.positions_in_file(list(_column_names(database, path)))
    types, selected = whole.types, {}
    for name, position in positions.items():
        kind = types[position]
        if kind.id in _NESTED and name in selection.wanted:
            raise unsupported(name, kind)
        if name in selection.wanted or not (kind.id in _NESTED or name.startswith("__index_level_")):
            selected[name] = _CONVERSIONS.get(kind.id, "{}").format(f"#{position + 1}")
    projection = ", ".join(f"{value} AS c{number}" for number, value in enumerate(selected.values()))
    return whole.project(projection or "true"), list(selected)


def parquet_table(path: Path, selection: Selection) -> Table:
    with connect() as database:
        relation, names = parquet_relation(database, path, selection)
        arrays = fetch_arrays(relation)
    categoricals = file_categoricals(path, selection)
    sources = {
        name: categoricals[name].factor(array) if name in categoricals else array
        for name, array in zip(names, arrays, strict=False)
    }
    table = typed_table(sources, row_numbers(1, len(arrays[0])))
    return replace(table, notes=tuple(order_notes(categoricals)))


def _column_names(database: Connection, path: Path) -> Iterator[str]:
    """The schema is a tree in depth-first order, and the columns are the children of its root."""
    schema = database.sql(f"SELECT name, num_children FROM parquet_schema({path_literal(path)})").fetchall()
    descendants = 0
    for name, children in schema[1:]:
        if descendants:
            descendants -= 1
        else:
            yield name
        descendants += children or 0
