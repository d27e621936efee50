import pytest

from oddsmith.data import scanning


@pytest.fixture(params=["one block", "many blocks"])
def save(request, tmp_path, monkeypatch):
    """Write a delimited file, to be read once whole and once a line or two at a time."""
    if request.param == "many blocks":
        monkeypatch.setattr(scanning, "BLOCK_SIZE", 20)

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
