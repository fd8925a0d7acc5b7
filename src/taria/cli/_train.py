"""`taria train`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from taria.cli._paths import check_new_output
from taria.cli._progress import step_progress
from taria.errors import ArgumentError, FileError

if TYPE_CHECKING:
    from taria.training import Score

_MOST_EXACTNESS_COST = 0.01


def train(
    model: Annotated[
        str, typer.Argument(help="A model file that defines `codec`, image or field.")
    ],
    data: Annotated[Path, typer.Argument(help="A folder of PNG, JPEG or .npy files.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The weights. Default: beside MODEL, as .safetensors."),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Default: 20,000; for field, 4,000.")] = None,
    distortion_weight: Annotated[
        float | None,
        typer.Option(
            "--lambda",
            "--distortion-weight",
            help="The rate-distortion weight: more gives larger, better results. Default: 0.0067.",
        ),
    ] = None,
    batch: Annotated[int | None, typer.Option(help="Crops in a step. Default: 8.")] = None,
    crop: Annotated[int | None, typer.Option(help="A crop's side. Default: 128 in 2-D.")] = None,
    learning_rate: Annotated[
        float | None, typer.Option("--learning-rate", "--lr", help="Its peak. Default: 0.001.")
    ] = None,
    validation: Annotated[float, typer.Option(help="The share of files to hold out.")] = 0.05,
    seed: Annotated[int, typer.Option(help="With the options and data, it fixes the result.")] = 0,
    weights: Annotated[Path | None, typer.Option(help="Start from these weights.")] = None,
    checkpoint_every: Annotated[int, typer.Option(help="Steps between checkpoints.")] = 500,
    resume: Annotated[
        bool, typer.Option("--resume/--restart", help="Go on from a checkpoint, if there is one.")
    ] = True,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the output if it exists.")
    ] = False,
) -> None:
    """Train a codec on your own images or arrays, or fine-tune the field codec."""
    from taria.codecs._shipped import SHIPPED, model_file

    path = model_file(model)
    output = output or (Path(model) if model in SHIPPED else path).with_suffix(".safetensors")
    if output.suffix.lower() != ".safetensors":
        raise FileError(f"{output} is to hold weights", hint="end its name with .safetensors")
    check_new_output(output, inputs=[path, data], force=force)
    checkpoint = output.with_suffix(".checkpoint.safetensors")
    given = {"steps": steps, "learning_rate": learning_rate, "validation": validation, "seed": seed}
    for_codecs = {"distortion_weight": distortion_weight, "batch": batch, "crop": crop}

    # These import JAX, which takes a second.
    from taria import nn, training
    from taria._weights import write_weights
    from taria.dsl._model_file import open_model
    from taria.pipeline._codec_file import new_codec
    from taria.training import _field

    with open_model(path) as file:
        codec = None if _field.is_field_model(file) else new_codec(file, seed)
    if codec is None and any(value is not None for value in for_codecs.values()):
        raise ArgumentError(
            "the field codec keeps a bound, so takes no --lambda, --batch or --crop"
        )
    defaults = {"steps": _field.STEPS} if codec is None else {}
    chosen: Any = {name: value for name, value in (given | for_codecs).items() if value is not None}
    settings = training.Settings(**defaults | chosen)
    codec = nn.load(codec, weights) if codec and weights else codec
    if not resume:
        checkpoint.unlink(missing_ok=True)
    elif checkpoint.exists():
        print(f"resuming from {checkpoint}")

    if codec is None:
        with step_progress("training", settings.steps) as show:
            tuned = _field.fine_tune(data, settings, start=weights, observe=show)
        write_weights(output, tuned.weights)
        print(f"on the validation files, {tuned}")
    else:
        saving: Any = {"checkpoint": checkpoint, "checkpoint_every": checkpoint_every}
        with _reporting(settings.steps) as observe:
            trained = training.train(
                codec, data, settings, fresh=not weights, observe=observe, **saving
            )
        nn.save(trained.codec, output)
        print(f"made the entropy path exact, for {trained.exactness_cost:+.2%} in rate")
        if trained.exactness_cost > _MOST_EXACTNESS_COST:
            print("warning: that is over 1%; a longer run usually mends it", file=sys.stderr)
    checkpoint.unlink(missing_ok=True)
    print(f"wrote {output}: {output.stat().st_size:,} bytes")


@contextmanager
def _reporting(steps: int) -> Iterator[Callable[[int, "Score", "Score | None"], None]]:
    with step_progress("training", steps) as show:

        def observe(step: int, score: "Score", validation: "Score | None") -> None:
            show(step, str(score))
            if validation:
                print(f"step {step:,} of {steps:,}, validation: {validation}", flush=True)

        yield observe
