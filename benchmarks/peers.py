"""Timing Taria beside PyTorch and ONNX Runtime, on the same cores and in the same run."""

import copy
import itertools
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Run = Callable[[], NDArray[Any]]
Rows = Iterable[Iterable[object]]
COLUMNS = "Taria | PyTorch | ONNX Runtime | Lead | Worst round"
_THREAD_SETTINGS = ("TARIA_THREADS", "OMP_NUM_THREADS")
_REST = 0.05  # Seconds in which one library's spinning threads go to sleep before the next turn.


def print_heading(columns: str) -> None:
    print(f"\n| {columns} |\n{'|---' * (columns.count('|') + 1)}|", flush=True)


def print_rows(cores: int, rows: Callable[..., Rows], *arguments: Any) -> None:
    """From a new process that is pinned to that many cores, the one limit that all obey."""
    available = os.sched_getaffinity(0)
    if not 1 <= cores <= len(available):
        raise SystemExit(f"--cores must be from 1 to {len(available)} here")
    # The process inherits both, so its thread pools are made with the right size.
    os.sched_setaffinity(0, sorted(available)[:cores])
    os.environ |= dict.fromkeys(_THREAD_SETTINGS, str(cores))
    try:
        worker = multiprocessing.get_context("spawn").Process(target=_print, args=(rows, arguments))
        worker.start()
    finally:
        os.sched_setaffinity(0, available)
        for name in _THREAD_SETTINGS:
            del os.environ[name]
    worker.join()
    if worker.exitcode:
        raise SystemExit(1)


def _print(rows: Callable[..., Rows], arguments: tuple[Any, ...]) -> None:
    for name, *cells in rows(*arguments):
        print(f"| {name!s} | {len(os.sched_getaffinity(0))} | {' | '.join(cells)} |", flush=True)


def pytorch(network: Any, *arrays: NDArray[Any], channels_last: bool = False) -> Run:
    import torch

    tensors = list(map(torch.from_numpy, arrays))
    if channels_last:
        network = copy.deepcopy(network).to(memory_format=torch.channels_last)
        tensors = [x.contiguous(memory_format=torch.channels_last) for x in tensors]
    return torch.inference_mode()(lambda: network(*tensors).numpy())


def export_onnx(network: Any, *arrays: NDArray[Any], path: Path) -> None:
    """For these sizes alone, which lets ONNX Runtime fold the most."""
    import torch

    draft = path.with_suffix(".part")
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(network, tuple(map(torch.from_numpy, arrays)), draft, dynamo=False)
    draft.replace(path)


def onnx_runtime(path: Path, *arrays: NDArray[Any]) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Between calls only.
    session = onnxruntime.InferenceSession(path, options)
    inputs = dict(zip([each.name for each in session.get_inputs()], arrays, strict=True))
    return lambda: session.run(None, inputs)[0]


def check(results: Mapping[str, NDArray[Any]], tolerance: float) -> None:
    """All agree with the first: integers exactly, and floats to a share of the largest."""
    expected, *_ = results.values()
    slack = tolerance * np.abs(expected).max() if expected.dtype.kind == "f" else 0
    for name, result in results.items():
        np.testing.assert_allclose(result, expected, 0, slack, err_msg=name)


def take_turns(runs: Iterable[Callable[[], Any]], rounds: int) -> NDArray[np.float64]:
    """Seconds, as [runs, rounds]. Turns spread a busy spell over them all."""
    runs = list(runs)
    times = np.empty((len(runs), rounds))
    for column, (row, run) in itertools.product(range(rounds), enumerate(runs)):
        time.sleep(_REST)
        start = time.perf_counter()
        run()
        times[row, column] = time.perf_counter() - start
    return times


def contest(taria: Run, pytorch: list[Run], onnx: Run, rounds: int, tolerance: float) -> list[str]:
    """The cells under COLUMNS. PyTorch counts with the fastest of its ways."""
    runs = {**{f"PyTorch {n}": run for n, run in enumerate(pytorch)}, "ONNX": onnx, "Taria": taria}
    check({name: run() for name, run in runs.items()}, tolerance)  # This warms them up, too.
    *torch_times, onnx_times, ours = take_turns(runs.values(), rounds)
    peers = min(torch_times, key=np.median), onnx_times
    best = min(peers, key=np.median)
    lead = f"**{np.median(best) / np.median(ours):.2f}×**"
    return [*map(milliseconds, (ours, *peers)), lead, f"{(best / ours).min():.2f}×"]


def milliseconds(times: NDArray[np.float64]) -> str:
    median = 1000 * np.median(times)
    return f"{median:,.{0 if median >= 100 else 1}f} ms"
