import pytest

import opspec


@pytest.fixture
def cases(tmp_path, monkeypatch):
    """Of an MLIR file, or of a spec that names it."""
    monkeypatch.chdir(tmp_path)

    def load(mlir, spec=None, **options):
        (tmp_path / "f.mlir").write_bytes(mlir if isinstance(mlir, bytes) else mlir.encode())
        (tmp_path / "s.yaml").write_text(f"mlir: f.mlir\n{spec}")
        return opspec.load("f.mlir" if spec is None else "s.yaml", **options).cases()

    return load
