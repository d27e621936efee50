"""Writing a file so that it is either whole or not there."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from oddsmith.diagnostics import OddsmithError

_REMEDIES = {
    errno.ENOSPC: "the disk is full. Free some space or choose another disk",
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
        # A folder of its own lets the file keep its extension and get the usual permissions.
        with tempfile.TemporaryDirectory(prefix=".oddsmith-", dir=target.parent) as folder:
            draft = Path(folder, Path(path).name)
            write(draft)
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise _failure(path, error) from error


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
