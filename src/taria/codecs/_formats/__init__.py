"""The array files that the commands read and write, each a slab at a time."""

from collections.abc import Callable
from pathlib import Path

from taria import _images
from taria._files import InputFile
from taria.codecs._formats import _image, _npy, _npz, _safetensors
from taria.codecs._formats._disk import Contents, Output
from taria.codecs._header import MAGIC
from taria.errors import FileError

__all__ = ["Contents", "Output", "read_contents", "writer_for"]

_WRITERS = {".npy": _npy.write, ".npz": _npz.write, ".safetensors": _safetensors.write}
_WRITERS |= dict.fromkeys(_images.FORMATS, _image.write)


def read_contents(file: InputFile, scratch: Path) -> Contents:
    """What a file holds, judged by its first bytes. Large temporary files go in `scratch`."""
    start = file.read(0, 9)
    if start.startswith(_npy.MAGIC):
        return _npy.read(file)
    if start.startswith(_npz.MAGICS):
        return _npz.read(file, scratch)
    if start.startswith(_images.MAGICS):
        return _image.read(file)
    if start.startswith(MAGIC):
        raise FileError(f"{file.name} is already compressed", hint="use `taria decompress`")
    if start[8:] == b"{":
        return _safetensors.read(file)
    raise FileError(
        f"{file.name} is not a .npy, .npz or .safetensors file, nor a PNG or JPEG image",
        hint="load it in Python, and pass the arrays to taria.compress",
    )


def writer_for(path: Path) -> Callable[[Output], None]:
    if path.suffix.lower() not in _WRITERS:
        raise FileError(
            f"cannot tell the format of {path} from its name",
            hint=f"end it with one of {', '.join(_WRITERS)}",
        )
    return _WRITERS[path.suffix.lower()]
