"""Error-bounded compression beside its peers: size, time, and a plot of size against error.

    python benchmarks/fields.py FIELDS [--rounds 7] [--plot docs/size-against-error.svg]
                                [--headline docs/headline.svg]

Contestants take turns on one core. docs/benchmarks.md says how to install the peers.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from contest import Contestant, Result, geometric_mean, load_fields, pin_to_one_core, race

import taria
from taria.evaluation._peers import Array, rounded_pcodec, sperr, sz3
from taria.targets import Target, get_target

BOUNDS = 1e-2, 1e-3, 1e-4
PLOTTED_BOUNDS = 10 ** np.linspace(-1.5, -5, 8)
PEERS = {"SZ3": sz3, "SPERR": sperr, "pcodec": rounded_pcodec}
SHORT_AXIS = 4
Case = dict[str, Result]


def line_up(field: Array, share: float, target: Target) -> dict[str, Contestant]:
    bound = share * (float(np.nanmax(field)) - float(np.nanmin(field)))
    own = {
        preset: Contestant(
            partial(taria.compress, field, abs_error=bound, preset=preset, target=target),
            partial(taria.decompress, target=target),
        )
        for preset in ("best", "fast")
    }
    for each in own.values():
        restored = each.decode(each.encode())
        np.testing.assert_allclose(restored.astype(float), field.astype(float), rtol=0, atol=bound)
    # A short last axis, such as xyz, may suit a peer better as the first.
    forms = [field, *[np.moveaxis(field, -1, 0)] * (field.shape[-1] <= SHORT_AXIS)]
    return own | {
        name: min((Contestant(*peer(form, bound)) for form in forms), key=Contestant.size)
        for name, peer in PEERS.items()
    }


def summarize(label: str, cases: list[Case]) -> None:
    for preset, peers, rival in (("best", tuple(PEERS), "SPERR"), ("fast", ("SZ3",), "SZ3")):
        gains = [min(case[peer].size for peer in peers) / case[preset].size for case in cases]
        own, other = np.array([(case[preset].seconds, case[rival].seconds) for case in cases]).T
        times = f"{own.sum() / other.sum():.2f}× | {geometric_mean(own / other):.2f}×"
        size = f"{geometric_mean(gains):.3f}× | {min(gains):.3f}×"
        print(f"| `{preset}` | {label} | {size} | {times} | {max(own / other):.2f}× |")


def print_tables(fields: dict[str, Array], results: dict[str, list[Case]]) -> None:
    everything = [case for cases in results.values() for case in cases]
    print("| Preset | Fields | Ratio over the peer's | Least | Total time | Mean time | Most |")
    print("|---|---|---|---|---|---|---|")
    summarize("all", everything)
    for folder in sorted({Path(name).parent.name for name in fields} - {""}):
        own = [name for name in fields if Path(name).parent.name == folder]
        summarize(folder, [case for name in own for case in results[name]])

    names = list(everything[0])
    print(f"\n| Field | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    for field, cases in results.items():
        ratios = [[fields[field].nbytes / case[name].size for case in cases] for name in names]
        cells = (" / ".join(f"{ratio:.1f}" for ratio in own) for own in ratios)
        print(f"| {field} | {' | '.join(cells)} |")
    megabytes = len(BOUNDS) * sum(field.nbytes for field in fields.values()) / 1e6
    speeds = (megabytes / np.sum([case[name][1:] for case in everything], 0) for name in names)
    print(f"| Encode / decode, MB/s | {' | '.join(f'{a:.0f} / {b:.0f}' for a, b in speeds)} |")


def label_of(name: str) -> str:
    return {"pcodec": "Rounding, pcodec"}.get(name, name) if name in PEERS else f"Taria, {name}"


def pyplot() -> Any:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "taria", "font.size": 9})
    return plt


def plot_headline(fields: dict[str, Array], target: Target, path: Path) -> None:
    colours = {"best": "C0", "fast": "#8fbbda", "SZ3": "C1", "SPERR": "C2", "pcodec": "C4"}
    figure, panels = pyplot().subplots(
        1, len(BOUNDS), figsize=(8, 1.9), sharey=True, layout="tight"
    )
    for panel, share in zip(panels, BOUNDS, strict=True):
        cases = [(field.nbytes, line_up(field, share, target)) for field in fields.values()]
        ratios = [geometric_mean([n / each[name].size() for n, each in cases]) for name in colours]
        labels = [label_of(name) for name in colours]
        panel.bar_label(panel.barh(labels, ratios, color=colours.values()), fmt="%.1f", padding=2)
        panel.set(title=f"Error under {100 * share:g}% of the range", xticks=[], ylim=(4.5, -0.5))
        panel.margins(x=0.18)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel(f"Compression ratio: the geometric mean of {len(fields)} real fields", size=9)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def plot(fields: dict[str, Array], target: Target, path: Path) -> None:
    plt = pyplot()
    styles = {"best": "C0o-", "fast": "C0.:", "SZ3": "C1s-", "SPERR": "C2^-", "pcodec": "C4v-"}
    rows = -(-len(fields) // 4)
    figure, panels = plt.subplots(rows, 4, figsize=(11, 2.3 * rows), sharex=True, layout="tight")
    for panel, (title, field) in zip(panels.flat, fields.items(), strict=False):
        line_ups = [line_up(field, share, target) for share in PLOTTED_BOUNDS]
        for name, style in styles.items():
            bits = [8 * each[name].size() / field.size for each in line_ups]
            panel.loglog(
                PLOTTED_BOUNDS, bits, style, label=label_of(name), markersize=3, linewidth=1
            )
        panel.set_title(title)
        panel.minorticks_off()
        ticks = [tick for tick in 2.0 ** np.arange(-6, 5) if min(bits) / 3 < tick < 1.5 * max(bits)]
        panel.set_yticks(ticks, [f"{tick:.2g}" for tick in ticks])
    panels.flat[0].legend()
    figure.supxlabel("Error bound, as a share of the range")
    figure.supylabel("Bits for each value")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fields", type=Path, help="a directory with .npy files in it or below")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--arch", default="host")
    parser.add_argument("--plot", type=Path, help="draw this file in place of the tables")
    parser.add_argument("--headline", type=Path, help="the same, for the mean of the fields")
    options = parser.parse_args()
    pin_to_one_core()
    fields, target = load_fields(options.fields), get_target("cpu", options.arch)
    if options.headline:
        return plot_headline(fields, target, options.headline)
    if options.plot:
        return plot(fields, target, options.plot)
    results = {
        name: [race(line_up(field, share, target), options.rounds) for share in BOUNDS]
        for name, field in fields.items()
    }
    print_tables(fields, results)


if __name__ == "__main__":
    main()
