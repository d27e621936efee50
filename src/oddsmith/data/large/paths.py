"""The files that a path, a folder or a pattern stands for."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from oddsmith.data.failures import reading
from oddsmith.diagnostics import Note, OddsmithError, listing

_KINDS = {".parquet": "Parquet", ".pq": "Parquet", ".csv": "CSV", ".tsv": "CSV"}
# How Hive and Spark name the folder of the rows whose key is missing.
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
# Formats that keep old versions of their rows among the current ones, and the log by which each is known.
_TABLE_LOGS = {"a Delta": "_delta_log", "an Iceberg": "metadata/*.metadata.json*", "a Hudi": ".hoodie"}


@dataclass(frozen=True)
class File:
    """`name` is how messages call it. `keys` are the columns that folders such as `year=2020` give it."""

    path: Path
    name: str
    keys: Mapping[str, str] = field(default_factory=dict)


def is_several(path: Path) -> bool:
    """Whether the path is a folder or a pattern. A file may have brackets in its name."""
    return path.is_dir() or (not path.exists() and glob.escape(str(path)) != str(path))


def find_files(path: Path) -> tuple[list[File], tuple[Note, ...]]:
    """The files in natural order, so that part-10 follows part-9, and a note of any that are left out."""
    if not is_several(path):
        return [File(path.absolute(), str(path))], ()
    is_folder = path.is_dir()
    root = path if is_folder else next(parent for parent in path.parents if parent.is_dir())
    with reading(path):
        listed = list(set(_matches(root, ("**",) if is_folder else path.relative_to(root).parts)))
        listed.sort(key=_natural_order)
        _refuse_broken_links(listed)
        _refuse_logged_tables(listed)
    chosen = _each_once(_data_files(path, listed) if is_folder else listed, root)
    if not chosen:
        raise OddsmithError(f"No file matches {str(path)!r}. Check the path.")
    files = [File(file.absolute(), str(file), _keys(file.relative_to(root))) for file in chosen]
    if len(chosen) == len(listed):
        return files, ()
    left_out = sorted(set(listed).difference(chosen), key=_natural_order)
    names = listing((file.relative_to(root) for file in left_out), 5)
    return files, (Note("file", (), f"Read {len(files):,} files, and left out {names}."),)


def files_of(data: object) -> list[Path]:
    """The files that `data` stands for, if it is a path."""
    if not isinstance(data, str | os.PathLike):
        return []
    files, _ = find_files(Path(data).expanduser())
    return [file.path for file in files]


def kind_of(path: Path) -> str | None:
    """Either "Parquet" or "CSV", if the name says so."""
    return _KINDS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _matches(path: Path, pattern: Sequence[str]) -> Iterator[Path]:
    """The files below `path` that match the parts of a pattern, in which `**` is any depth of folders."""
    if not pattern:
        if not path.is_dir():
            yield path
    elif pattern[0] == "**":
        for folder in _folders(path, ()):
            yield from _matches(folder, pattern[1:] or ["*"])
    elif path.is_dir():
        for entry in path.iterdir():
            if fnmatch.fnmatch(entry.name, pattern[0]) and not _is_hidden(entry.name):
                yield from _matches(entry, pattern[1:])


def _folders(path: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """A folder and all below it. Python's globs either pass over links, or follow them round in circles."""
    if not path.is_dir() or any(ancestor.is_relative_to(path.resolve()) for ancestor in ancestors):
        return
    yield path
    for entry in path.iterdir():
        if not _is_hidden(entry.name):
            yield from _folders(entry, (*ancestors, path.resolve()))


def _is_hidden(name: str) -> bool:
    """Writers keep checksums, markers and unfinished work under such names."""
    return name.startswith((".", "_", "~$")) and "=" not in name


def _natural_order(path: Path) -> list[int | str]:
    return [int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", str(path))]


def _refuse_broken_links(paths: Iterable[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise OddsmithError(
                f"{str(path)!r} is a link to something that is not there, so rows may be missing. "
                "Mend or remove the link."
            )


def _refuse_logged_tables(paths: Iterable[Path]) -> None:
    parents = {path.parent for path in paths}
    folders = {folder for parent in parents for folder in (parent.resolve(), *parent.resolve().parents)}
    for folder in sorted(folders):
        for kind, log in _TABLE_LOGS.items():
            if glob.glob(log, root_dir=folder):  # noqa: PTH207
                raise OddsmithError(
                    f"{str(folder)!r} is {kind} table, whose files also hold rows that were deleted or replaced. "
                    "Read it with that format's library and pass the table, or export it as plain Parquet."
                )


def _data_files(folder: Path, paths: Sequence[Path]) -> list[Path]:
    kinds = set(map(kind_of, paths)) - {None}
    if not kinds:
        raise OddsmithError(
            f"The folder {str(folder)!r} holds no Parquet or CSV files. For others, give a pattern such as "
            f"{str(folder / '*.txt')!r}."
        )
    if len(kinds) > 1:
        raise OddsmithError(
            f"The folder {str(folder)!r} holds both Parquet and CSV files, which may be the same data. "
            f"Choose with a pattern, such as {str(folder / '*.parquet')!r}."
        )
    return list(filter(kind_of, paths))


def _each_once(paths: Sequence[Path], root: Path) -> list[Path]:
    """A file that links give several names, as in `latest` for `year=2024`, is read once.

    It goes by the name with the most keys and, among those, by its real one.
    """
    real_root = root.resolve()
    names_of: dict[Path, list[Path]] = {}
    for path in paths:
        names_of.setdefault(path.resolve(), []).append(path.relative_to(root))
    chosen = {
        root / max(names, key=lambda name: (len(_keys(name)), real_root / name == real))
        for real, names in names_of.items()
    }
    return [path for path in paths if path in chosen]


def _keys(relative: Path) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in relative.parts[:-1] if "=" in part)
    return {unquote(name): "" if value == _NO_KEY else unquote(value) for name, value in pairs}
