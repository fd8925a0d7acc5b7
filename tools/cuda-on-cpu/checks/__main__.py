"""Runs each check in a process of its own, since a fault spoils the device for good."""

import faulthandler
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import answers
import faults
import programs

PATIENCE = 120  # Seconds for one check.


def passes(check: Callable[[], None], folder: str) -> bool:
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    os.chdir(folder)
    os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT), 2)
    os.environ["CUDA_ON_CPU_COUNTS"] = str(Path(folder, "counts"))
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    try:
        check()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main(words: list[str]) -> None:
    if not __debug__:
        sys.exit("selftest: unset PYTHONOPTIMIZE, which turns the checks off")
    checks = {
        name.removeprefix("check_"): check
        for module in (answers, faults, programs)
        for name, check in vars(module).items()
        if name.startswith("check_") and (not words or any(word in name for word in words))
    }
    failures, start = 0, time.monotonic()
    for name, check in checks.items():
        with tempfile.TemporaryDirectory() as folder:
            is_good = passes(check, folder)
            print("ok    " if is_good else "FAILED", name, flush=True)
            if not is_good:
                failures += 1
                print(Path(folder, "stderr").read_text(), flush=True)
    print(f"{len(checks) - failures} of {len(checks)} passed in {time.monotonic() - start:.0f} s")
    sys.exit(bool(failures) or not checks)


main(sys.argv[1:])
