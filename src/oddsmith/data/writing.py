"""Writing a file so that it is either whole or not there."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from oddsmith.diagnostics import OddsmithError

_REMEDIES = {
    errno.ENOSPC: "the disk is full. Free some space or choose another disk",
    errno.EDQUOT: "your quota on the disk is used up. Free some space or choose another disk",
    errno.EACCES: "permission is denied. Close the file if it is open, or choose another place",
}


def write_atomically(
    path: str | os.PathLike[str],
    write: Callable[[Path], object],
    *,
    inputs: Iterable[str | os.PathLike[str]] = (),
) -> None:
    """Have `write` fill a temporary file with the target's name, then put it in the target's place.

    A failure leaves the folder as it was. The target may not be any of `inputs`, by any name.
    """
    target = require_writable(path, inputs)
    try:
        with _folder_beside(target) as folder:
            draft = folder / Path(path).name
            if target.exists():
                # Before anything is written, so that the new content of a private file is never open to others.
                draft.touch()
                shutil.copymode(target, draft)
            write(draft)
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise _failure(path, error) from error


@contextmanager
def _folder_beside(target: Path) -> Iterator[Path]:
    """A temporary folder, in which a draft can have the target's own name.

    It is not one of `tempfile`'s. Those are private, and on Windows a file made in one stays so when moved.
    """
    folder = target.with_name(f".oddsmith-{uuid.uuid4().hex[:8]}")
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def require_writable(path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]) -> Path:
    """The file that `path` names, unless it has no folder, is no file, or is one of `inputs`."""
    try:
        target = Path(path).expanduser().resolve()
        _check_target(target, [Path(source).expanduser() for source in inputs])
    except OSError as error:
        raise _failure(path, error) from error
    return target


def _failure(path: str | os.PathLike[str], error: OSError) -> OddsmithError:
    reason = _REMEDIES.get(error.errno or 0, error.strerror or error)
    return OddsmithError(f"Cannot write {os.fspath(path)!r}: {reason}.")


def _check_target(target: Path, inputs: Iterable[Path]) -> None:
    if not target.parent.is_dir():
        raise OddsmithError(f"There is no folder {str(target.parent)!r}. Create it or choose another.")
    if not target.exists():
        return
    if not target.is_file():
        raise OddsmithError(f"{str(target)!r} is a folder or a device. Give the name of a file to write.")
    if any(source.exists() and target.samefile(source) for source in inputs):
        raise OddsmithError(
            f"{str(target)!r} is an input file and will not be overwritten. Choose another name."
        )
    if not os.access(target, os.W_OK):
        raise OddsmithError(f"{str(target)!r} is read-only and will not be overwritten. Choose another name.")
