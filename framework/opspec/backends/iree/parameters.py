"""Hands IREE's runtime the weights that a module names."""

import json
import struct
from collections.abc import Mapping
from pathlib import Path

from opspec.base.cache import digest_bytes
from opspec.program.data import Source
from opspec.program.mlir import Parameter


class Parameters:
    def __init__(self, sources: Mapping[Parameter, Source]) -> None:
        self.scopes: dict[str, dict[str, bytes]] = {}
        digests = []
        for name, source in sources.items():
            self.scopes.setdefault(name.scope, {})[name.key] = data = name.read(source)
            digests.append((name, digest_bytes(data)))
        self.digest = digest_bytes(repr(digests).encode())

    def write_files(self, folder: Path) -> list[str]:
        """Gives the options with which a stock tool reads them. It takes each as plain bytes."""
        options = []
        for number, (scope, entries) in enumerate(self.scopes.items()):
            table, end = {}, 0
            for key, data in entries.items():
                span = [end, end := end + len(data)]
                table[key] = {"dtype": "U8", "shape": [len(data)], "data_offsets": span}
            header, path = json.dumps(table).encode(), folder / f"scope{number}.safetensors"
            with path.open("wb") as file:
                file.writelines([struct.pack("<Q", len(header)), header, *entries.values()])
            options.append(f"--parameters={scope}={path}")
        return options
