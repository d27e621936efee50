"""Files and frames to typed columns."""

from oddsmith.data.loading import load_table, read, to_frame
from oddsmith.data.writing import write_atomically

__all__ = ["load_table", "read", "to_frame", "write_atomically"]
