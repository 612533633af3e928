"""Time the learners on one thread.

    python benchmarks/screening_speed.py [FOLDER]

With a folder, the simulated tables are also saved there, so that other software can be timed on them.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from screening_designs import friedman
from threadpoolctl import threadpool_limits

from bayesgmm.screening.boosting import Boosting, BoostingSettings
from bayesgmm.screening.forest import Forest, ForestSettings
from bayesgmm.screening.mars import Mars


def learners(x, y):
    rng = np.random.default_rng(1)
    return {
        "boosting, 500 trees of 4 leaves": partial(
            Boosting, x, y, BoostingSettings(500, 4, 0.01, 10, 0.5), rng
        ),
        "forest, 100 trees": partial(Forest, x, y, ForestSettings(1 / 3, 1, 4), 100, rng),
        "MARS, degree 1": partial(Mars, x, y, 1),
        "MARS, degree 2": partial(Mars, x, y, 2),
    }


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def main(folder=None):
    for rows, columns in ((500, 10), (10_000, 10), (2_000, 100)):
        table = friedman(rows, columns, seed=1)
        if folder:
            table.to_csv(Path(folder) / f"friedman_{rows}_{columns}.csv", index=False)
        with threadpool_limits(1):
            work = learners(table.drop(columns="y").to_numpy(), table[["y"]].to_numpy())
            best = pd.Series({name: min(cpu_seconds(each) for _ in range(2)) for name, each in work.items()})
        print(f"{rows:,} rows, {columns} predictors (CPU seconds)\n{best.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
