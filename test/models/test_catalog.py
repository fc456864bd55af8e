"""Model downloads and checksums."""

import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from uav_follow.cli.main import main
from uav_follow.models import catalog

WEIGHTS = bytes(range(256)) * 400


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """Serve the model `tiny` on loopback. Yield the path of the served file."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/tiny.onnx").write_bytes(WEIGHTS)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(tmp_path / "models"))
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/tiny.onnx"
        file = catalog.ModelFile("tiny/tiny.onnx", url, hashlib.sha256(WEIGHTS).hexdigest())
        monkeypatch.setitem(catalog.MODELS, "tiny", catalog.PublishedModel("tests", "us", "MIT", (file,)))
        yield tmp_path / "site/tiny.onnx"
        server.shutdown()


def read_model_files(tmp_path):
    return {path.name: path.read_bytes() for path in (tmp_path / "models").rglob("*") if path.is_file()}


@pytest.mark.slow
def test_model_is_downloaded_once_and_license_is_shown(served_file, tmp_path, capsys):
    assert main(["models", "get", "tiny"]) == 0
    assert "MIT licence" in capsys.readouterr().out
    assert read_model_files(tmp_path) == {"tiny.onnx": WEIGHTS}
    served_file.unlink()
    assert main(["models", "get", "tiny"]) == main(["models", "list"]) == 0
    assert "tiny        present" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("corrupt_file", "cause"),
    [(lambda file: file.write_bytes(WEIGHTS[:999]), "wrong checksum"), (Path.unlink, "404")],
)
def test_failed_download_leaves_no_file(served_file, tmp_path, capsys, corrupt_file, cause):
    corrupt_file(served_file)
    assert main(["models", "get", "tiny"]) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert read_model_files(tmp_path) == {}


def test_modified_file_is_not_overwritten(served_file, tmp_path):
    (tmp_path / "models/tiny").mkdir(parents=True)
    (tmp_path / "models/tiny/tiny.onnx").write_bytes(b"mine")
    assert main(["models", "get", "tiny"]) == 2
    assert read_model_files(tmp_path) == {"tiny.onnx": b"mine"}


def test_checksums_match_published_weights(shared, monkeypatch):
    monkeypatch.setenv("UAV_FOLLOW_MODELS", str(shared / "models"))
    assert catalog.MODELS["nanotrack"].state == catalog.MODELS["fastestdet"].state == "present"
