"""PNG and JPEG files. What cannot be kept is refused by name."""

import base64
import io
import warnings
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._files import PathLike, read_bytes
from taria.errors import FileError

MAGICS = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_ORIENTATION = 0x0112
_BIT_DEPTH_AT = 24  # In a PNG.
# The chunks of a PNG that describe its pixels, and that Pillow does not carry over.
_COLOUR_CHUNKS = b"cHRM", b"cICP", b"gAMA", b"sRGB"
_MOST_TAG_BYTES = 1 << 26


@dataclass(frozen=True)
class Picture:
    """`pixels` are u8 or u16, [height, width] or [height, width, 3], upright. `tags` are JSON."""

    pixels: NDArray[Any]
    alpha: NDArray[Any] | None = None
    tags: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, channels: NDArray[Any], tags: dict[str, Any]) -> "Picture":
        """From grey or RGB, and then perhaps alpha."""
        channels = channels.reshape(*channels.shape[:2], -1)
        pixels = channels[..., :3] if channels.shape[2] > 2 else channels[..., 0]
        return cls(pixels, None if channels.shape[2] % 2 else channels[..., -1], tags)


def read_picture(path: PathLike) -> Picture:
    from PIL import Image, UnidentifiedImageError

    data = read_bytes(path)
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(data), formats=["PNG", "JPEG"])
        if getattr(image, "n_frames", 1) > 1 and image.format == "PNG":
            raise FileError(f"{path} is animated, and only one frame could be kept")
        if image.mode == "CMYK":
            raise FileError(f"{path} is in CMYK", hint="convert it to RGB first")
        image.load()
        is_deep = image.format == "PNG" and data[_BIT_DEPTH_AT] == 16
        channels = _deep_channels(data) if is_deep else _channels(image)
        exif = image.getexif()
        channels = _upright(channels, exif.pop(_ORIENTATION, 1))
        return Picture.of(channels, _tags(image, exif, data))
    except FileError:
        raise
    except UnidentifiedImageError:
        raise FileError(f"{path} is not a PNG or JPEG image") from None
    except Exception as error:  # Pillow's parsers let many kinds through.
        raise FileError(f"cannot read the image {path}: {error}") from None


def _channels(image: Any) -> NDArray[Any]:
    is_grey = image.mode in ("1", "L", "LA")
    return np.asarray(
        image.convert(("L" if is_grey else "RGB") + "A" * image.has_transparency_data)
    )


def _deep_channels(data: bytes) -> NDArray[Any]:
    """Pillow would cut 16-bit colour to 8 bits."""
    import png

    width, height, rows, _ = png.Reader(bytes=data).asDirect()
    return np.array([np.asarray(row, np.uint16) for row in rows]).reshape(height, width, -1)


def _upright(channels: NDArray[Any], orientation: Any) -> NDArray[Any]:
    if orientation in (5, 6, 7, 8):
        channels = channels.swapaxes(0, 1)
    flips = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
    return np.flip(channels, flips.get(orientation, ()))


def _tags(image: Any, exif: Any, data: bytes) -> dict[str, Any]:
    blobs = {"icc_profile": image.info.get("icc_profile"), "exif": exif and exif.tobytes()}
    if image.format == "PNG":
        blobs |= {kind.decode(): body for kind, body in _chunks(data) if kind in _COLOUR_CHUNKS}
    tags: dict[str, Any] = {
        name: base64.b85encode(zlib.compress(blob, 9, -15)).decode()
        for name, blob in blobs.items()
        if blob
    }
    if (dpi := image.info.get("dpi")) and all(0 < each < 1 << 16 for each in dpi):
        tags["dpi"] = [round(float(each), 2) for each in dpi]
    if text := getattr(image, "text", None):
        tags["text"] = {str(key): str(value) for key, value in text.items()}
    return tags


def _chunks(data: bytes) -> Any:
    import png

    return png.Reader(bytes=data).chunks()


def picture_bytes(picture: Picture, path: Path) -> bytes:
    """In the format that the path's suffix names."""
    from PIL import Image, PngImagePlugin

    format, is_deep = FORMATS[path.suffix.lower()], picture.pixels.itemsize == 2
    for lacks, feature in ((picture.alpha is not None, "alpha"), (is_deep, "16-bit values")):
        if lacks and format == "JPEG":
            raise FileError(f"{path} is a JPEG, which cannot hold {feature}", hint="write a .png")
    planes = [picture.pixels] if picture.alpha is None else [picture.pixels, picture.alpha]
    channels, file = np.dstack(planes), io.BytesIO()
    try:
        tags, extra = dict(picture.tags), PngImagePlugin.PngInfo()
        for key, value in tags.pop("text", {}).items():
            extra.add_text(key, value)
        options = {"dpi": tuple(tags.pop("dpi"))} if "dpi" in tags else {}
        blobs = {name: _inflate(text) for name, text in tags.items()}
        for kind in (kind for kind in _COLOUR_CHUNKS if kind.decode() in blobs):
            extra.add(kind, blobs[kind.decode()])
        options |= {name: blobs[name] for name in ("icc_profile", "exif") if name in blobs}  # type: ignore[misc]
        shallow = channels[:1, :1].astype(np.uint8) if is_deep else channels
        image = Image.fromarray(shallow[..., 0] if shallow.shape[2] == 1 else shallow)
        image.save(file, format, pnginfo=extra, quality=95, subsampling=0, **options)
    except (AttributeError, OSError, OverflowError, TypeError, ValueError, zlib.error) as error:
        raise FileError(f"cannot write the image {path}: {error}") from None
    return _deep_png(channels, file.getvalue()) if is_deep else file.getvalue()


def _inflate(text: str) -> bytes:
    return zlib.decompressobj(-15).decompress(base64.b85decode(text), _MOST_TAG_BYTES)


def _deep_png(channels: NDArray[Any], tagged: bytes) -> bytes:
    """The pixels in 16 bits, with the other chunks of the PNG `tagged`."""
    import png

    (height, width, count), plain, file = channels.shape, io.BytesIO(), io.BytesIO()
    writer = png.Writer(width, height, greyscale=count < 3, alpha=count % 2 == 0, bitdepth=16)
    writer.write_packed(plain, (row.astype(">u2").tobytes() for row in channels))
    header, *rest = _chunks(plain.getvalue())
    tags = [chunk for chunk in _chunks(tagged) if chunk[0] not in (b"IHDR", b"IDAT", b"IEND")]
    png.write_chunks(file, [header, *tags, *rest])
    return file.getvalue()
