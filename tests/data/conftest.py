import pytest

from oddsmith.data import files


@pytest.fixture(params=["python", "duckdb"])
def save(request, tmp_path, monkeypatch):
    """Write a delimited file, to be read once as small files are and once as large ones are."""
    if request.param == "duckdb":
        monkeypatch.setattr(files, "SMALL_FILE", 0)

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
