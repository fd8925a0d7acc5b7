"""From what a user names as a model to a codec that is ready to run."""

from pathlib import Path

from taria._files import PathLike

SHIPPED = {"field": "field_model.py", "image": "image_model.py"}


def model_file(model: PathLike) -> Path:
    """That of a shipped name, or else the path itself."""
    return Path(__file__).with_name(SHIPPED[model]) if model in SHIPPED else Path(model)  # type: ignore[index]
