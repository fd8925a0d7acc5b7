"""The chunk codecs, and the registry that finds one by what a file stores."""

from taria._codecs._choice import Choice, TargetLike, shipped_for
from taria._codecs._field import PRESETS
from taria._codecs._learned import IMAGE_1, Geometry, Range, padded, range_of, to_unit
from taria._codecs._registry import model_file, model_names

__all__ = [
    "IMAGE_1",
    "PRESETS",
    "Choice",
    "Geometry",
    "Range",
    "TargetLike",
    "model_file",
    "model_names",
    "padded",
    "range_of",
    "shipped_for",
    "to_unit",
]
