"""The files that a path, a folder or a pattern stands for."""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from oddsmith.diagnostics import Note, OddsmithError, listing

_KINDS = {".parquet": "Parquet", ".pq": "Parquet", ".csv": "CSV", ".tsv": "CSV"}
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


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
    found = [
        each
        for each in root.glob("**/*" if is_folder else _pattern(path.relative_to(root)))
        # Writers keep checksums, markers and unfinished work under such names.
        if not each.is_dir() and not any(_is_hidden(part) for part in each.relative_to(root).parts)
    ]
    found.sort(
        key=lambda each: [int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", str(each))]
    )
    chosen = [each for each in found if kind_of(each)] if is_folder else found
    if not chosen:
        raise OddsmithError(
            f"The folder {str(path)!r} holds no Parquet or CSV files. For others, give a pattern such as "
            f"{str(path / '*.txt')!r}."
            if is_folder
            else f"No file matches {str(path)!r}. Check the path."
        )
    if is_folder and len({kind_of(each) for each in chosen}) > 1:
        raise OddsmithError(
            f"The folder {str(path)!r} holds both Parquet and CSV files, which may be the same data. "
            f"Choose with a pattern, such as {str(path / '*.parquet')!r}."
        )
    files = [File(each.absolute(), str(each), _keys(each.relative_to(root))) for each in chosen]
    others = listing((each.relative_to(root) for each in found if is_folder and not kind_of(each)), 5)
    return files, (Note("file", (), f"Read {len(files):,} files, and left out {others}."),) if others else ()


def files_of(data: object) -> list[Path]:
    """The files that `data` stands for, if it is a path."""
    return (
        [file.path for file in find_files(Path(data).expanduser())[0]]
        if isinstance(data, str | os.PathLike)
        else []
    )


def _pattern(relative: Path) -> str:
    """`**` is any depth of folders only as a whole name, and at the end it needs a name for the files."""
    parts = [part if part == "**" else re.sub(r"\*+", "*", part) for part in relative.parts]
    return "/".join([*parts, "*"] if parts[-1] == "**" else parts)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_", "~$")) and "=" not in name


def kind_of(path: Path) -> str | None:
    return _KINDS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _keys(relative: Path) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in relative.parts[:-1] if "=" in part)
    return {unquote(name): "" if value == _NO_KEY else unquote(value) for name, value in pairs}
