"""Training a codec on a folder of images or arrays. See docs/training.md."""

from taria.training._loop import Trained, train
from taria.training._model_file import TrainedFile, train_model
from taria.training._ms_ssim import ms_ssim
from taria.training._settings import Score, Settings

__all__ = ["Score", "Settings", "Trained", "TrainedFile", "ms_ssim", "train", "train_model"]
