"""A heat map as an image: a pixel for each cell keeps a page of many failures small."""

import base64
import io

import numpy as np
from PIL import Image, ImageColor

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


def encode_image(cells: list[list[float]]) -> str:
    """A PNG with a palette."""
    image = Image.fromarray(np.searchsorted(_ENDS, cells).astype(np.uint8))
    image.putpalette([part for colour in LEGEND.values() for part in ImageColor.getrgb(colour)])
    image.save(png := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
