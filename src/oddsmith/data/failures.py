"""The ways in which reading a file can fail, as errors for the user."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oddsmith.diagnostics import OddsmithError


def damaged(error: Exception) -> OddsmithError:
    """The error for a file that its format's library cannot read, with the library's reason."""
    reason = str(error).partition("\n")[0][:200]
    return OddsmithError(f"The file is damaged or incomplete ({reason!r}). Save or copy it again.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Within this, the errors of the system and of Python's decoders get a cause and a remedy."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise damaged(error) from error
    except UnicodeError as error:
        raise OddsmithError("The file mixes text encodings or is damaged. Save it again as UTF-8.") from error
    except MemoryError as error:
        raise OddsmithError("The columns do not fit in memory. Use fewer columns or rows.") from error
    except OSError as error:
        raise OddsmithError(
            f"Cannot read {str(error.filename or path)!r}: {error.strerror or error}."
        ) from error
