"""Time the analysis and synthesis transforms on Taria, XLA and stock IREE, in one run.

    python benchmarks/transforms.py [--threads 1 2] [--rounds 9] [--arch x86-64-v3]

Each thread count runs in a process of its own, pinned to that many cores, which is the one limit
that all three obey. Contestants take turns, and every time is from NumPy array to NumPy array.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

MODEL = Path(__file__).parents[1] / "models" / "conv_autoencoder.py"
# The fastest settings that we know for stock IREE.
STOCK_FLAGS = ["--iree-opt-level=O3", "--iree-opt-data-tiling"]


def stock_iree(function: Callable[..., Any], x: Any, arch: str) -> Callable[[Any], Any]:
    """JAX's own StableHLO, through IREE's own tools."""
    import iree.compiler
    import iree.runtime
    import jax

    from taria.targets import get_target

    target = get_target("cpu", arch)
    flags = [f"--iree-hal-target-device={target.device}", *target.flags, *STOCK_FLAGS]
    vmfb = iree.compiler.compile_str(jax.jit(function).lower(x).as_text(), extra_args=flags)
    driver = "local-sync" if os.environ["TARIA_THREADS"] == "1" else "local-task"
    device = iree.runtime.get_driver(driver).create_default_device(allocators=["caching"])
    config = iree.runtime.Config(device=device)
    module = iree.runtime.VmModule.copy_buffer(config.vm_instance, vmfb)
    main = iree.runtime.load_vm_module(module, config).main
    return lambda x: main(x).to_host().copy()


def race(contestants: dict[str, Callable[[Any], Any]], x: Any, rounds: int) -> dict[str, float]:
    """Median seconds for each contestant, once all have given the same answer."""
    import numpy as np

    expected = contestants["XLA"](x)
    for name, run in contestants.items():
        np.testing.assert_allclose(run(x), expected, rtol=1e-3, atol=1e-4, err_msg=name)
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, run in contestants.items():
            start = time.perf_counter()
            run(x)
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in times.items()}


def measure(threads: int, rounds: int, arch: str) -> None:
    # Before the imports: thread pools take their size when they are made.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.environ["TARIA_THREADS"] = str(threads)
    import jax
    import numpy as np

    import taria

    model = runpy.run_path(str(MODEL))
    module = taria.compile(MODEL, arch=arch)
    for label, name in (("analysis", "encode"), ("synthesis", "decode")):
        (input_type,) = module.signatures[name].inputs
        x = np.random.default_rng(0).random(input_type.shape, np.float32)
        xla = jax.jit(model[name])
        contestants = {
            "Taria": module[name],
            "XLA": lambda x, xla=xla: np.asarray(xla(x)),
            "stock IREE": stock_iree(model[name], x, arch),
        }
        ours, *peers = race(contestants, x, rounds).values()
        cells = [f"{peer * 1e3:.0f} ms ({peer / ours:.2f}×)" for peer in peers]
        print(f"| {label} | {threads} | {ours * 1e3:.0f} ms | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--arch", default="host", help="for Taria and IREE; XLA has XLA_FLAGS")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not hasattr(os, "sched_setaffinity"):
        parser.error("pinning to cores needs Linux")
    if not all(1 <= threads <= len(os.sched_getaffinity(0)) for threads in options.threads):
        parser.error(f"--threads must be from 1 to {len(os.sched_getaffinity(0))} here")
    if options.worker:
        measure(options.threads[0], options.rounds, options.arch)
        return
    print("768×512, 128 channels. In brackets, the peer's time over Taria's.\n")
    print("| Transform | Threads | Taria | XLA | Stock IREE |\n|---|---|---|---|---|", flush=True)
    for threads in options.threads:
        worker = [sys.executable, *sys.argv, "--worker", "--threads", str(threads)]
        subprocess.run(worker, check=True)


if __name__ == "__main__":
    main()
