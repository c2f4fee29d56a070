"""The one decoder: any reader's content to square RGB pixels."""

import io
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from raysweep.data.readers.base import Content

# How an oblong image becomes square: keep its centre, or squash all of it.
Fit = Literal["crop", "stretch"]


def decode(content: Content, side: int, fit: Fit) -> bytes:
    """Uint8 pixels [side, side, 3] of the picture that an image viewer shows on a white page."""
    if isinstance(content, np.ndarray):
        image = Image.fromarray(content)
    else:
        image = Image.open(io.BytesIO(content) if isinstance(content, bytes) else content)
        image.draft(None, (2 * side, 2 * side))  # large JPEGs decode at a fraction of their size
        ImageOps.exif_transpose(image, in_place=True)
    image = _on_white(image)
    if image.size != (side, side):
        resize = ImageOps.fit if fit == "crop" else Image.Image.resize
        image = resize(image, (side, side), Image.Resampling.BILINEAR)
    return image.tobytes()


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
