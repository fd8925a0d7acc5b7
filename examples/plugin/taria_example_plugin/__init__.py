"""A target for an imaginary small GPU. Listing targets imports this file, so it avoids JAX."""

from pathlib import Path

HARDWARE = Path(__file__).with_name("HARDWARE.toml")
