"""The parts of `mimi.py`. Only `audio_files` is needed to run an exported module."""
