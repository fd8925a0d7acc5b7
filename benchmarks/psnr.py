"""Sizes at equal PSNR: SPERR is given one, and Taria is then asked for what SPERR reached.

    python benchmarks/psnr.py FIELDS

docs/benchmarks.md says how to install SPERR.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from contest import geometric_mean, load_fields, pin_to_one_core

import taria
from taria.evaluation._peers import Array, sperr

DECIBELS = 40, 60, 80


def psnr_of(decoded: Array, field: Array) -> float:
    errors = decoded.reshape(field.shape).astype(np.float64) - field
    span = float(np.nanmax(field)) - float(np.nanmin(field))
    return float(10 * np.log10(span**2 / np.nanmean(errors**2)))


def compare(field: Array, decibels: float) -> tuple[float, float, float]:
    """The PSNR that SPERR reaches, and Taria's size and time of encoding over SPERR's."""
    peer = sperr(field, decibels, mode="psnr")
    start, data, theirs = time.perf_counter(), peer.encode(), time.perf_counter()
    reached = psnr_of(peer.decode(data), field)
    again, blob, ours = (
        time.perf_counter(),
        taria.compress(field, psnr=reached),
        time.perf_counter(),
    )
    if psnr_of(taria.decompress(blob), field) < reached:
        raise SystemExit("a PSNR was not kept")
    return reached, len(blob) / (len(data) + peer.extra_bytes), (ours - again) / (theirs - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fields", type=Path, help="a directory with .npy files in it or below")
    fields = load_fields(parser.parse_args().fields)
    pin_to_one_core()
    taria.compress(np.arange(999.0) ** 2, psnr=60)  # This loads the codec.
    print("| Field | PSNR, dB | Size over SPERR's |\n|---|---|---|")
    results = []
    for name, field in fields.items():
        results += (own := [compare(field, each) for each in DECIBELS])
        reached = " / ".join(f"{each[0]:.0f}" for each in own)
        print(f"| {name} | {reached} | {' / '.join(f'{each[1]:.2f}' for each in own)} |")
    for label, ratios in zip(("Size", "Time"), np.array(results).T[1:], strict=True):
        print(f"\n{label}: {geometric_mean(ratios):.3f}× on average, at most {max(ratios):.3f}×")


if __name__ == "__main__":
    main()
