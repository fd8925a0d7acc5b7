"""The error-bounded codec of `taria compress`: prediction, quantization and entropy coding."""

from taria.codecs.field_model import *  # noqa: F403
