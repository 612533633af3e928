"""Timing a whole process."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Run(NamedTuple):
    """Seconds, the peak memory of the main process, what it printed, and its exit code."""

    wall: float
    cpu: float
    megabytes: float
    lines: list[str]
    code: int

    @property
    def last(self):
        return self.lines[-1] if self.lines else ""

    @property
    def failure(self):
        return "Stopped at the limit" if self.code == 124 else f"FAILED {self.last}" if self.code else ""


def whole_process(*arguments, limit=None, cache=None, one_core=False):
    """Run Python with these arguments, with no compiled code but what is in the folder `cache`."""
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+") as output:
        settings = {
            "BAYESGMM_CACHE": cache or empty,
            "NUMBA_CACHE_DIR": empty,
            "PYTENSOR_FLAGS": f"base_compiledir={empty}",
            "MPLBACKEND": "agg",
        }
        command = ["timeout", limit] if limit else []
        command += ["taskset", "-c", min(os.sched_getaffinity(0))] if one_core else []
        command = [*map(str, [*command, sys.executable, *arguments])]
        start = time.perf_counter()
        process = subprocess.Popen(
            command, env=os.environ | settings, stdout=output, stderr=subprocess.STDOUT
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        output.seek(0)
        lines = output.read().strip().splitlines()
    cpu = usage.ru_utime + usage.ru_stime
    return Run(wall, cpu, usage.ru_maxrss / 1024, lines, os.waitstatus_to_exitcode(status))
