"""`--save`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oddsmith.cli.flags import panel
from oddsmith.data.large.paths import files_of
from oddsmith.data.writing import require_writable
from oddsmith.diagnostics import OddsmithError
from oddsmith.results.base import Result


@panel("Output")
@dataclass(frozen=True, kw_only=True)
class SaveOptions:
    """
    Args:
        save: Write the model to this JSON file, for oddsmith predict. It holds no rows of the data.
    """

    save: Path | None = None

    def check(self, inputs: Sequence[Path | None], by: str | None = None) -> None:
        """Refuse now what would fail only after a long fit."""
        if self.save is None:
            return
        if by is not None:
            raise OddsmithError("--save writes one model, and --by fits several. Leave out one of them.")
        require_writable(self.save, [file for source in inputs for file in files_of(source)])

    def write(self, fit: Result) -> None:
        if self.save is not None:
            fit.save(self.save)
