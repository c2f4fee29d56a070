"""The one decoder: any reader's content to square RGB pixels."""

import io
import warnings
from functools import lru_cache
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from raysweep.data.depth import FULL_DEPTH, is_16_bit, scaled, to_levels
from raysweep.data.readers.base import Content

# How an oblong image becomes square: keep its centre, or squash all of it.
Fit = Literal["crop", "stretch"]
# A thumbnail is stretched too, but with more care to look the same from a file of any size.
Shrink = Fit | Literal["thumbnail"]

# What Pillow raises for a file that is missing, damaged, or over 179 megapixels.
UNREADABLE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)

_TURNS = (
    "FLIP_LEFT_RIGHT",
    "ROTATE_180",
    "FLIP_TOP_BOTTOM",
    "TRANSPOSE",
    "ROTATE_270",
    "TRANSVERSE",
    "ROTATE_90",
)
UPRIGHT = {orientation: Image.Transpose[name] for orientation, name in enumerate(_TURNS, 2)}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(content: Content, side: int, fit: Shrink, bits: int = FULL_DEPTH) -> bytes:
    """Uint8 pixels [side, side, 3] of the picture that an image viewer shows on a white page.

    `bits` is how many bits of a 16-bit file are in use. Brighter values are white.
    """
    if isinstance(content, np.ndarray):
        return _square(Image.fromarray(content), side, fit).tobytes()
    with Image.open(io.BytesIO(content) if isinstance(content, bytes) else content) as image:
        # Large JPEGs decode at a fraction of their size, with their last pixels padded.
        least = (4 if fit == "thumbnail" else 2) * side
        drafted = image.draft(None, (least, least))
        needs_scaling = bits < FULL_DEPTH and is_16_bit(image)
        image.load()  # which already turns a TIFF upright
        # Not `exif_transpose`: it rewrites the other tags, and fails on a mistyped one.
        turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        flat = _on_white(scaled(image, content, bits) if needs_scaling else _eight_bit(image))
        if fit == "thumbnail" and drafted:
            flat = flat.resize((side, side), Image.Resampling.LANCZOS, drafted[1])
        small = _square(flat if turn is None else flat.transpose(turn), side, fit)
        return _srgb(small, image.info.get("icc_profile")).tobytes()


def fault(content: Content, bits: int) -> str:
    """Why `content` cannot be decoded."""
    try:
        decode(content, 8, "crop", bits)
    except UnidentifiedImageError:
        return "empty, or not in a format that Pillow reads"
    except UNREADABLE_ERRORS as error:
        return getattr(error, "strerror", None) or str(error).partition(",")[0]
    return "could not be read earlier"


def _square(image: Image.Image, side: int, fit: Shrink) -> Image.Image:
    if image.size == (side, side):
        return image
    if fit == "thumbnail":
        return image.resize((side, side), Image.Resampling.LANCZOS)
    resize = ImageOps.fit if fit == "crop" else Image.Image.resize
    return resize(image, (side, side), Image.Resampling.BILINEAR)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion of deep grey images clips them instead of scaling."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.nan_to_num(np.asarray(image, np.float32))
    # Floats and 32-bit integers do not say what white is, so take the first usual one that fits.
    whites = (
        (1, 255, 65535) if image.mode == "F" else (255, 65535) if image.mode == "I" else (65535,)
    )
    if image.format == "PPM":
        whites = whites[-1:]
    white = next((white for white in whites if values.max() <= 1.01 * white), values.max())
    return to_levels(values, white, image)


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        flat = Image.alpha_composite(page, image.convert("RGBA"))
        return flat.convert("L" if image.mode in ("L", "LA") else "RGB")
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:  # viewers ignore a profile that is broken or for another mode
        return None
