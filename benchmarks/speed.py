"""Time every public call, and the jobs that have a peer. Prints the tables of docs/speed.md.

    python benchmarks/speed.py [calls] [jobs] [baselines] [--only TEXT ...] [--limit SECONDS]

By default it runs calls and jobs. Jobs on real data read $BAYESGMM_SHARED/data. Baselines need the extra "bench".
"""

import argparse
import json
import tempfile
from collections import defaultdict
from contextlib import chdir

import calls
import jobs
from timing import whole_process


def row(*cells):
    texts = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def heading(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def time_calls(names, limit):
    table = defaultdict(dict)
    for name in names:
        case = calls.INPUTS[name]
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            case.data().to_csv("long.csv", index=False)
            run = whole_process(calls.__file__, name, limit or 300)
            for label, seconds in (json.loads(line[4:]) for line in run.lines if line.startswith("ROW ")):
                table[label][name] = seconds
            table["Peak MB of all the above"][name] = run.failure or round(run.megabytes)
            for command in calls.COMMANDS:
                run = whole_process(*calls.command(command, case), limit=limit)
                table[f"`bayesgmm {command}`"][name] = run.failure or run.wall
    heading("Call", *names)
    for label, cells in table.items():
        row(label, *(cells.get(name, "") for name in names))


def time_jobs(names, limit):
    heading("Job", "Seconds", "CPU seconds", "Peak MB", "Result")
    for name in names:
        with tempfile.TemporaryDirectory() as cache, chdir(cache):
            for _ in range(1 + name.endswith(jobs.AGAIN)):
                arguments = jobs.STARTS.get(name, [jobs.__file__, name])
                run = whole_process(
                    *arguments, limit=limit, cache=cache, one_core=name.endswith(jobs.ONE_CORE)
                )
        result = run.failure or run.last * (name not in jobs.STARTS)
        row(name, f"{run.wall:.{1 + (run.wall < 1)}f}", run.cpu, round(run.megabytes), result)


if __name__ == "__main__":
    parts = {
        "calls": (time_calls, calls.INPUTS),
        "jobs": (time_jobs, jobs.STARTS | jobs.JOBS),
        "baselines": (time_jobs, jobs.BASELINES),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument(
        "--only", nargs="+", default=[""], help="the inputs or jobs whose names hold this text"
    )
    parser.add_argument("--limit", type=int, help="stop a call or job after this many seconds")
    arguments = parser.parse_args()
    for part in arguments.parts or ["calls", "jobs"]:
        measure, names = parts[part]
        if chosen := [name for name in names if any(text in name for text in arguments.only)]:
            measure(chosen, arguments.limit)
            print()
