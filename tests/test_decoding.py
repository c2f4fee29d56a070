import io

import numpy as np
import pytest
from PIL import Image, ImageCms

from raysweep.data.decode import decode
from tests.support import encode


def shown(content, side=4):
    return (
        np.frombuffer(decode(content, side, "stretch"), np.uint8).reshape(side, side, 3).astype(int)
    )


def flat(mode, colour, **info):
    image = Image.new(mode, (8, 8), colour)
    image.info.update(info)
    return image


RED = flat("RGB", (255, 0, 0))


@pytest.mark.parametrize(
    ("image", "format", "expected"),
    [
        *(
            (RED, format, (255, 0, 0))
            for format in ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "TGA")
        ),
        (RED.convert("P"), "PNG", (255, 0, 0)),
        (RED.convert("CMYK"), "JPEG", (255, 0, 0)),
        (RED.convert("CMYK"), "TIFF", (255, 0, 0)),
        (flat("RGB", (200, 90, 60)).convert("LAB"), "TIFF", (200, 90, 60)),
        (flat("L", 128), "JPEG", (128, 128, 128)),
        (flat("1", 1), "PNG", (255, 255, 255)),
        (flat("I;16", 32896), "PNG", (128, 128, 128)),
        (flat("I;16", 200), "PNG", (1, 1, 1)),
        (flat("I;16", 200), "PPM", (1, 1, 1)),
        (flat("I;16B", 32896), "TIFF", (128, 128, 128)),
        (flat("I", 32896), "TIFF", (128, 128, 128)),
        (flat("F", 0.5), "TIFF", (128, 128, 128)),
        (flat("RGBA", (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (flat("RGBA", (255, 0, 0, 128)), "WEBP", (255, 127, 127)),
        (flat("LA", (0, 0)), "PNG", (255, 255, 255)),
        (flat("P", 0, transparency=0), "GIF", (255, 255, 255)),
        (flat("RGB", (1, 2, 3), transparency=(1, 2, 3)), "PNG", (255, 255, 255)),
    ],
    ids=lambda value: getattr(value, "mode", str(value)),
)
def test_every_mode_gives_what_a_viewer_shows(image, format, expected):
    assert np.abs(shown(encode(image, format)) - expected).max() <= 3


def test_exif_orientation_is_applied():
    upright = Image.fromarray(
        np.arange(40 * 20 * 3).reshape(40, 20, 3).astype(np.uint8) // 2
    ).resize((20, 40))
    exif = Image.Exif()
    exif[0x0112] = 6
    for format in ("JPEG", "PNG", "TIFF"):
        stored = encode(
            upright.transpose(Image.Transpose.ROTATE_90),
            format,
            exif=exif,
            **{"quality": 100} if format == "JPEG" else {},
        )
        assert np.abs(shown(stored) - shown(encode(upright))).max() <= 3


def test_a_colour_profile_is_applied_and_a_broken_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"TEMP").replace(b"bXYZ", b"rXYZ").replace(b"TEMP", b"bXYZ")
    assert np.abs(shown(encode(RED, icc_profile=swapped)) - (0, 0, 255)).max() <= 3
    assert (shown(encode(RED, icc_profile=b"junk")) == (255, 0, 0)).all()


def test_an_animation_gives_its_first_frame():
    RED.save(file := io.BytesIO(), "GIF", save_all=True, append_images=[flat("RGB", (0, 0, 255))])
    assert (shown(file.getvalue()) == (255, 0, 0)).all()


@pytest.mark.parametrize("size", [(1, 1), (17, 500), (4000, 3000)])
@pytest.mark.parametrize("fit", ["crop", "stretch"])
def test_any_size_becomes_the_square(size, fit):
    assert decode(encode(Image.new("RGB", size, "white"), "JPEG"), 33, fit) == b"\xff" * (
        33 * 33 * 3
    )
