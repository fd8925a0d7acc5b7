"""The command line of `python models/mimi.py`."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import taria
from taria._files import check_new_output
from taria.errors import ArgumentError, TariaError


def main(checkpoint: str | None, codebooks: int, arguments: Sequence[str] | None = None) -> int:
    """The exit status. `checkpoint` and `codebooks` are the defaults of those options."""
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            _run(options, checkpoint, codebooks)
    except TariaError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Code audio with Kyutai's Mimi.")
    parser.set_defaults(module=None, codebooks=None)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in {
        "compress": "an audio file to a .mimi file",
        "decompress": "a .mimi file to an audio file",
        "export": "write the module, as a .vmfb",
    }.items():
        add = commands.add_parser(name, help=purpose, description=purpose).add_argument
        if name != "export":
            add("input", type=Path)
            add("--module", type=Path, help="an exported .vmfb to use, so that none is compiled")
        add("output", type=Path)
        if name != "decompress":
            add("--codebooks", type=int, help="from 1 to 32; each adds 137.5 bits a second")
        add("--checkpoint", help="a folder to read, in place of kyutai/mimi on Hugging Face")
        add("--target", help="what to compile for; the default is cpu")
        add("--force", action="store_true", help="replace the output if it exists")
    return parser


def _run(options: argparse.Namespace, checkpoint: str | None, codebooks: int) -> None:
    """Compiling takes a while, so the files are checked before it."""
    if options.module and {options.codebooks, options.checkpoint, options.target} != {None}:
        raise ArgumentError("--module has its own codebooks, checkpoint and target")
    inputs = [path for path in (vars(options).get("input"), options.module) if path]
    check_new_output(options.output, inputs=inputs, force=options.force)
    codebooks = codebooks if options.codebooks is None else options.codebooks

    def get_module(codebooks: int) -> taria.Module:
        if options.module:
            return taria.load(options.module)
        from mimi_codec.module import compile_module

        folder, target = options.checkpoint or checkpoint, options.target or "cpu"
        return compile_module(folder, codebooks=codebooks, target=target)

    if options.command == "export":
        get_module(codebooks).save(options.output)
        return
    from mimi_codec import audio_files  # Exporting needs none of its libraries.

    if options.input.is_fifo():
        raise ArgumentError(f"{options.input} is a pipe", hint="save it to a file first")
    if options.command == "compress":
        audio_files.open_audio(options.input).close()
        code = audio_files.compress_file
    else:
        header, _ = audio_files.read_coded(options.input)
        audio_files.output_layout(options.output, header)
        code, codebooks = audio_files.decompress_file, header.codebooks
    code(options.input, options.output, get_module(codebooks), force=options.force)
