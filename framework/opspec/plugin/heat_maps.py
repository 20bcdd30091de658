"""A heat map as an image: a pixel for each cell keeps a page of many failures small."""

import base64
import struct
import zlib

import numpy as np

# Each colour's upper end, as a multiple of the tolerance. Blues are right; warm colours are wrong.
_ENDS = (0.5, 1, 2, 10, 100)
LEGEND = {
    "to 0.5": "#dce9f5",
    "to 1": "#8fb8dc",
    "to 2": "#fdc04e",
    "to 10": "#f47b20",
    "to 100": "#d7261e",
    "more, or NaN": "#7a0a3c",
}


def data_uri(cells: list[list[float]]) -> str:
    """A PNG with a palette."""
    colours = np.searchsorted(_ENDS, cells).astype(np.uint8)
    height, width = colours.shape
    rows = np.pad(colours, [(0, 0), (1, 0)])  # each starts with its filter's number: none
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),
        b"PLTE" + bytes.fromhex("".join(LEGEND.values()).replace("#", "")),
        b"IDAT" + zlib.compress(rows.tobytes()),
        b"IEND",
    )
    framed = ((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
    png = b"\x89PNG\r\n\x1a\n" + b"".join(framed)
    return "data:image/png;base64," + base64.b64encode(png).decode()
