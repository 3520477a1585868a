"""Decoding against Pillow, and resizing against torchvision."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from image_dumps import dump_images, picture, saved

RGB, RGBA, GREY = picture(67, 45), picture(67, 45, 4), picture(67, 45, 1)
JPEG = saved(RGB, "JPEG")
ORIENTATION = 0x112


def their_pixels(file):
    """As transformers' processors see a picture that is upright: on white."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def assert_decoded(tokenmill, files, expected=their_pixels):
    dumps = dump_images(tokenmill, [*files.values()], "decode")
    for (name, file), dump in zip(files.items(), dumps, strict=True):
        assert "error" not in dump, name
        assert dump["header"] == dump["sizes"][0], name
        assert np.array_equal(dump["pixels"][0], expected(file)), name


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, bits, colour, lines, interlaced=False, last=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, interlaced))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + line.tobytes() for line in lines)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + last + chunk(b"IEND", b"")


def interlaced(values):
    passes = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
    return [line for x, y, dx, dy in [*passes, (0, 1, 1, 2)] for line in values[y::dy, x::dx]]


def sixteen_bits(image):
    return (np.array(image).astype(np.uint16) * 256 + 200).astype(">u2")


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x10F], tags[ORIENTATION] = "A camera", orientation
    return tags.tobytes()


def test_every_kind_of_file_gives_pillows_pixels(tokenmill):
    levels = np.mgrid[:256, :256].astype(np.uint8)
    frames = {"save_all": True, "append_images": [picture(67, 45, 4, seed=1)]}
    files = {
        **{f"jpeg {n}": saved(RGB, "JPEG", subsampling=n) for n in range(3)},
        "progressive": saved(RGB, "JPEG", progressive=True),
        "restarts": saved(RGB, "JPEG", restart_marker_blocks=2),
        "grey jpeg": saved(GREY, "JPEG"),
        "rgb jpeg": saved(RGB, "JPEG", keep_rgb=True),
        "cmyk": saved(Image.frombytes("CMYK", RGBA.size, RGBA.tobytes()), "JPEG"),
        "two pictures": saved(RGB, "MPO", save_all=True, append_images=[GREY]),
        "a video after it": JPEG + b"\0\0\0\x18ftypmp42" * 9,
        **{f"png {mode}": saved(RGBA.convert(mode)) for mode in ["1", "L", "LA", "P", "RGB"]},
        "every alpha": saved(Image.fromarray(levels[[0, 0, 0, 1]].transpose(1, 2, 0))),
        "four colours": saved(RGB.quantize(4), bits=2),
        "a clear entry": saved(RGB.quantize(16), transparency=3),
        "a clear grey": saved(GREY, transparency=255),
        "a clear colour": saved(RGB, transparency=RGB.getpixel((0, 0))),
        "16-bit rgb": png(67, 45, 16, 2, sixteen_bits(RGB)),
        "16-bit rgba": png(67, 45, 16, 6, sixteen_bits(RGBA)),
        "interlaced": png(67, 45, 8, 6, interlaced(np.array(RGBA)), interlaced=True),
        "gamma": saved(RGB)[:33] + chunk(b"gAMA", struct.pack(">I", 20000)) + saved(RGB)[33:],
        "animated png": saved(RGBA, **frames),
        "one pixel": saved(picture(1, 1)),
        "webp": saved(RGB, "WEBP"),
        "webp with alpha": saved(RGBA, "WEBP"),
        "lossless webp": saved(RGBA, "WEBP", lossless=True),
        "animated webp": saved(RGBA, "WEBP", **frames),
    }
    assert_decoded(tokenmill, files)


def test_sixteen_bit_grey_is_scaled_where_pillow_clips_it_to_white(tokenmill):
    files = {"grey": png(67, 45, 16, 0, sixteen_bits(GREY))}
    assert_decoded(tokenmill, files, lambda _: np.array(GREY.convert("RGB")))


def test_a_photo_with_harmless_faults_gives_the_same_pixels(tokenmill):
    scan = JPEG.index(b"\xff\xda")
    files = {
        "no last marker": JPEG[:-2],
        "stray bytes": JPEG[:scan] + b"\0\0\0" + JPEG[scan:],
        "exif cut short": saved(RGB, "JPEG", exif=exif(6)[:20]),
        "no such orientation": saved(RGB, "JPEG", exif=exif(9)),
        "a flood of segments": JPEG[:2] + b"\xff\xe1\0\2" * 500_000 + JPEG[2:],
    }
    assert_decoded(tokenmill, files, lambda _: their_pixels(JPEG))


def test_pictures_are_turned_upright(tokenmill):
    xmp = '<rdf:Description tiff:Orientation="8"/>'
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp)
    files = {
        **{
            f"{kind} {orientation} {endian}": saved(RGB, kind, exif=exif(orientation, endian))
            for kind in ["JPEG", "PNG", "WEBP"]
            for orientation in range(1, 9)
            for endian in "<>"
        },
        "after the pixels": png(67, 45, 8, 2, np.array(RGB), last=chunk(b"eXIf", exif(6)[6:])),
        "xmp in png": saved(RGB, pnginfo=text),
        "xmp in jpeg": saved(RGB, "JPEG", xmp=xmp.encode()),
        "xmp in webp": saved(RGB, "WEBP", xmp=xmp.encode()),
        "exif outweighs xmp": saved(RGB, "JPEG", xmp=xmp.encode(), exif=exif(1)),
        "several strips": saved(picture(300, 520), exif=exif(7)),
    }
    assert_decoded(tokenmill, files)


def test_what_cannot_be_read_is_named(tokenmill):
    progressive = saved(RGB, "JPEG", progressive=True)
    last_scan = progressive.rindex(b"\xff\xda")
    first_scan = progressive.index(b"\xff\xda")
    after_it = progressive.index(b"\xff\xc4", first_scan)
    size = JPEG.index(b"\xff\xc0") + 5
    whole, webp = saved(RGB), saved(RGB, "WEBP", lossless=True)
    cases = [
        (b"", "is empty"),
        (b"hello", "not a JPEG, PNG or WebP"),
        *[(saved(RGB, kind), kind) for kind in ["GIF", "BMP", "TIFF", "PDF"]],
        (b"\0\0\0\x18ftypheic\0\0\0\0", "HEIC"),
        (b"\0\0\0\x18ftypavif\0\0\0\0", "AVIF"),
        (b"<svg/>", "SVG"),
        (b"<!DOCTYPE html>", "HTML"),
        *[(JPEG[:end], "JPEG image cannot be") for end in [3, 100, len(JPEG) - 200]],
        (progressive[:last_scan], "Premature end"),
        (
            progressive[:after_it] + progressive[first_scan:after_it] * 99 + progressive[after_it:],
            "more than 64 scans",
        ),
        *[(whole[:end], "ends too early") for end in [4, 20, len(whole) // 2]],
        (whole[:200] + bytes(9) + whole[209:], "PNG image cannot be"),
        (webp[: len(webp) // 2], "cut short"),
        (webp[:26] + bytes(len(webp) - 26), "WebP image cannot be"),
        # Their pixels are missing, so only a check before decoding can say this.
        (png(9000, 9000, 8, 2, []), "9000 x 9000 pixels"),
        (png(1, 2**31 - 1, 8, 2, []), "65535 on a side"),
        (JPEG[:size] + struct.pack(">HH", 60000, 50000) + JPEG[size + 4 :], "50000 x 60000"),
        (JPEG + bytes(64 << 20), "the limit is 67108864"),
    ]
    dumps = dump_images(tokenmill, [file for file, _ in cases], "decode")
    for (_, words), dump in zip(cases, dumps, strict=True):
        assert words in dump.get("error", "")


@pytest.mark.parametrize("resampling", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(300, 70), (1, 1)])
def test_resizing_gives_torchvisions_bytes(size, resampling, tokenmill):
    from torchvision.transforms.v2 import InterpolationMode, functional

    sizes = [(1, 1), (7, 5), (299, 71), (300, 200), (100, 70), (300, 70), (1021, 333), (3, 2000)]
    images = [picture(*source) for source in sizes]
    dumps = dump_images(tokenmill, [*map(saved, images)], "resize", *size, resampling)
    for image, dump in zip(images, dumps, strict=True):
        tensor = functional.pil_to_tensor(image).contiguous()
        expected = functional.resize(tensor, size[::-1], InterpolationMode(resampling))
        assert np.array_equal(dump["pixels"][0], expected.permute(1, 2, 0)), image.size
