"""Codecs from other libraries' checkpoints. See docs/training.md."""

from taria.importing._compressai import Imported, from_compressai
from taria.importing._files import ImportedFiles, import_checkpoint

__all__ = ["Imported", "ImportedFiles", "from_compressai", "import_checkpoint"]
