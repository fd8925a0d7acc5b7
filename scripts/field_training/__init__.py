"""The parts of train_field.py."""
