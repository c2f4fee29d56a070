"""Bit depth. Many sensors fill only the low 10, 12 or 14 bits of a 16-bit file.

A file does not say how many, and a dark frame looks like one from a shallower sensor. So the depth
belongs to a whole dataset: it is the least that holds the brightest value in any of its files.
"""

import io
from pathlib import Path
from typing import BinaryIO, TypeGuard

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from raysweep.data.readers.base import Content

FULL_DEPTH = 16
DEPTHS = (8, 10, 12, 14, FULL_DEPTH)

_CLASSIC_TIFF = (b"II*\0", b"MM\0*")
_SEPARATE_PLANES = 2
_PNG, _PNG_DEPTH_OFFSET = b"\x89PNG", 24
# How TIFF, PGM, PPM and JPEG 2000 files begin.
_OTHER_DEEP_FORMATS = (b"II", b"MM", b"P2", b"P3", b"P5", b"P6", b"\0\0\0\x0cjP", b"\xff\x4f")


def may_be_16_bit(content: Content) -> TypeGuard[bytes | str]:
    """Rules out most ordinary images, without touching the disk."""
    if isinstance(content, str):
        return not content.lower().endswith((".jpg", ".jpeg"))
    if isinstance(content, np.ndarray):
        return False
    if content.startswith(_PNG):
        return content.startswith(b"\x10", _PNG_DEPTH_OFFSET)
    return content.startswith(_OTHER_DEEP_FORMATS)


def bits_used(file: bytes | str) -> int:
    """The least of `DEPTHS` that holds a 16-bit image's values, or 0 for any other image."""
    with io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb") as stream:
        header = stream.read(_PNG_DEPTH_OFFSET + 1)
        if not may_be_16_bit(header) or _is_8_bit_tiff(header, stream):
            return 0
        with Image.open(stream) as image:
            if not is_16_bit(image):
                return 0
            brightest = _values(image, file).max()
    return next(bits for bits in DEPTHS if brightest < 2**bits)


def is_16_bit(image: Image.Image) -> bool:
    """Ask before the image is loaded: Pillow then forgets how a colour file was stored."""
    if image.mode not in ("I", "RGB", "RGBA"):
        return image.mode.startswith("I;16")
    if image.format == "TIFF":
        tags = image.getexif()
        if image.mode != "I" and tags.get(ExifTags.Base.PlanarConfiguration) == _SEPARATE_PLANES:
            return False  # OpenCV scrambles these
        return 16 in np.atleast_1d(tags.get(ExifTags.Base.BitsPerSample, 1))
    if image.format in ("PNG", "PPM"):
        # Pillow itself scales a PPM file that declares a maximum below 65535.
        stored = image.tile[0].args  # type: ignore[attr-defined]
        return stored.endswith(";16B") if isinstance(stored, str) else stored[-1] == 65535
    return False


def scaled(image: Image.Image, file: bytes | str, bits: int) -> Image.Image:
    """A 16-bit image as an 8-bit one, in which the largest value of `bits` bits is white."""
    result = to_levels(_values(image, file), 2**bits - 1, image)
    if image.mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    return result


def to_levels(values: np.ndarray, white: float, image: Image.Image) -> Image.Image:
    """`image`'s `values` from 0 to `white` as 8-bit levels. A transparent grey becomes white."""
    levels = (values * (255 / white)).round().clip(0, 255)
    if (hidden := image.info.get("transparency")) is not None and values.ndim == 2:
        levels[values == hidden] = 255
    return Image.fromarray(levels.astype(np.uint8))


def _is_8_bit_tiff(header: bytes, stream: BinaryIO) -> bool:
    """Reading this one tag is several times as fast as opening the image."""
    if len(header) < 8 or not header.startswith(_CLASSIC_TIFF):
        return False
    tags = TiffImagePlugin.ImageFileDirectory_v2(header[:8])
    stream.seek(tags.next or 0)
    tags.load(stream)
    return 8 in np.atleast_1d(tags.get(ExifTags.Base.BitsPerSample, 1))


def _values(image: Image.Image, file: bytes | str) -> np.ndarray:
    """Float32 grey [H, W] or RGB [H, W, 3]."""
    if image.mode.startswith("I"):
        return np.asarray(image, np.float32)
    import cv2  # Pillow keeps only the high byte of each colour

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    content = file if isinstance(file, bytes) else Path(file).read_bytes()
    bgra = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if bgra is None or bgra.ndim != 3:
        raise ValueError("its 16-bit colours cannot be read")
    return bgra[..., 2::-1].astype(np.float32)
