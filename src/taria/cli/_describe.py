"""`taria inspect` and `taria targets`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from taria.runtime import load
from taria.targets import VectorUnit, get_target, target_names
from taria.targets._catalog import arch_names
from taria.targets._detect import device_names


def inspect(
    file: Annotated[Path, typer.Argument(help="A .vmfb from `taria export`.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check a compiled module, and show its target, functions and dispatches."""
    module = load(file)
    size = len(bytes(module))
    if as_json:
        facts = {**module._manifest.to_json(), "bytes": size, "sha256": module.checksum}
        print(json.dumps(facts, indent=2))
        return
    print(f"target    {module.target} ({module.arch})")
    print(f"size      {size:,} bytes")
    print(f"checksum  sha256 {module.checksum} (matches)")
    for signature in module.signatures.values():
        print(f"\n{signature}")
        if signature.block_size is not None:
            print(f"  block size     {signature.block_size}")
        if signature.shared_mem is not None:
            print(f"  shared memory  {signature.shared_mem} bytes")
        for dispatch in module[signature.name].dispatches:
            launch = f": block size {dispatch.block_size}, {dispatch.shared_mem} bytes shared"
            print(f"  dispatch {dispatch.name}{launch if dispatch.block_size else ''}")


def targets() -> None:
    """List the targets, and the devices here that can run them."""
    table = Table("Target", "Aliases", "Architectures (default first)", "Device here", box=None)
    for name in target_names():
        target = get_target(name)
        if isinstance(target.hardware, VectorUnit):
            devices = [f"this CPU ({get_target('cpu', 'host').arch})"]
        else:
            devices = device_names(target.driver) or ["none: compiles only"]
        cells = (name, ", ".join(target.aliases), ", ".join(arch_names(name)), "\n".join(devices))
        table.add_row(*map(Text, cells))
    Console().print(table)
