"""Train the field codec's networks, and write them with its tables. See docs/field-model.md.

What a network sees depends on what it predicted before, so each round encodes fresh examples with
the last round's weights.
"""

import argparse
from pathlib import Path

import numpy as np
from field_training import examples, network
from field_training.distributions import frequencies
from field_training.recorder import Recorder, Samples

from taria._weights import write_weights
from taria.codecs._field import Settings
from taria.codecs._field import _format as fmt
from taria.codecs._field._encode import encode
from taria.codecs._field._layout import Layout
from taria.codecs._field._model._weights import pack

# The share of the examples and of the steps, and the learning rate.
ROUNDS = ((0.15, 1e-2), (1.0, 8e-3), (0.5, 1.5e-3))
SAMPLES_PER_EXAMPLE = 2500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", type=Path, help="a directory of .npy files")
    parser.add_argument("output", type=Path)
    parser.add_argument("--examples", type=int, default=3000)
    parser.add_argument("--steps", type=int, default=120_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    real = [np.load(path) for path in sorted(options.fields.glob("*.npy"))]
    if not real:
        parser.error(f"{options.fields} has no .npy file")

    rng, arrays = np.random.default_rng(options.seed), {"frequencies": frequencies()}
    layers = {name: network.initial(preset, rng) for name, preset in fmt.PRESETS.items()}
    for name in layers:
        arrays |= network.to_integers(name, layers[name])
    for number, (share, rate) in enumerate(ROUNDS):
        recorders = {name: Recorder(pack(arrays), SAMPLES_PER_EXAMPLE, rng) for name in layers}
        with np.errstate(all="ignore"):
            for _ in range(int(share * options.examples)):
                field, bound = examples.draw(real, rng)
                for name, recorder in recorders.items():
                    chunk = Layout.of(field.shape).arrange(field)
                    encode(recorder, chunk, Settings(bound=bound, preset=name), measure=False)
        for name in layers:
            samples = Samples(*map(np.concatenate, zip(*recorders.pop(name).samples, strict=True)))
            steps = int(share * options.steps)
            layers[name], bits = network.train(layers[name], samples, steps, rate, rng)
            arrays |= network.to_integers(name, layers[name])
            print(
                f"round {number}, {name}: {samples.kinds.size:,} samples, {bits:.4f} bits",
                flush=True,
            )
        write_weights(options.output, arrays)


if __name__ == "__main__":
    main()
