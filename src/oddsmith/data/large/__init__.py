"""Data larger than memory: streamed through a temporary file, or fitted where it lies on a Dask cluster."""
