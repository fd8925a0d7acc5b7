"""`taria inspect` and `taria targets`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from taria.runtime import load
from taria.runtime._device import device_names
from taria.targets import VectorUnit, get_target, target_names
from taria.targets._catalog import arch_names


def inspect(
    file: Annotated[Path, typer.Argument(help="A .vmfb from `taria export`.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check a compiled module, and show its target and functions."""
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


def targets() -> None:
    """List the targets, and the devices here that can run them."""
    table = Table("Target", "Architectures (default first)", "Device here", box=None)
    for name in target_names():
        target = get_target(name)
        if isinstance(target.hardware, VectorUnit):
            devices = [f"this CPU ({get_target('cpu', 'host').arch})"]
        else:
            devices = device_names(target.driver) or ["none: compiles only"]
        table.add_row(*map(Text, (name, ", ".join(arch_names(name)), "\n".join(devices))))
    Console().print(table)
