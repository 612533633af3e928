"""How sharply a fit divides people among classes (Nagin 2005, chapter 5)."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import entr

from bayesgmm.results.fit import Diagnosis

_FEWEST_PEOPLE = 5
# Knowing a person's data removes less than this share of the doubt between twin classes.
_TWIN = 0.15


def membership_table(probabilities: np.ndarray) -> pd.DataFrame:
    """Columns ``p1`` to ``pK`` and ``assigned``."""
    table = pd.DataFrame(probabilities, columns=[f"p{k + 1}" for k in range(probabilities.shape[1])])
    return table.assign(assigned=probabilities.argmax(axis=1) + 1)


def relative_entropy(probabilities: np.ndarray, weights: np.ndarray) -> float:
    """One where every person's class is certain, zero where all are equally likely; NaN for one class."""
    classes = probabilities.shape[1]
    return (
        1 - np.average(entr(probabilities).sum(axis=1), weights=weights) / np.log(classes)
        if classes > 1
        else np.nan
    )


def classification_table(probabilities: np.ndarray, shares: pd.Series, weights: np.ndarray) -> pd.DataFrame:
    """By class: its shares, the average posterior probability, the odds of correct classification."""
    assigned, largest, classes = probabilities.argmax(axis=1), probabilities.max(axis=1), len(shares)
    weight = np.bincount(assigned, weights, classes)
    with np.errstate(divide="ignore", invalid="ignore"):
        appa = np.bincount(assigned, weights * largest, classes) / weight
        occ = appa / (1 - appa) * (1 - shares) / shares
    table = pd.DataFrame({"share": shares, "assigned": np.bincount(assigned, minlength=classes)})
    table = table.assign(assigned_share=weight / weights.sum(), appa=appa, occ=occ)
    for level in (0.7, 0.8, 0.9):
        with np.errstate(invalid="ignore"):
            table[f"above_{level}"] = np.bincount(assigned, weights * (largest > level), classes) / weight
    return table


def separation(probabilities: np.ndarray, first: int, second: int) -> float:
    """The share of the doubt between two classes that people's data remove."""
    pair = probabilities[:, [first, second]]
    before = entr(pair.sum(axis=0)).sum() - entr(pair.sum())
    return float(1 - (entr(pair).sum() - entr(pair.sum(axis=1)).sum()) / before)


def check_classes(probabilities: np.ndarray, diagnosis: Diagnosis) -> None:
    """Add empty and twin classes to a diagnosis."""
    people, classes = probabilities.shape
    expected = probabilities.sum(axis=0)
    assigned = np.bincount(probabilities.argmax(axis=1), minlength=classes)
    fewest = min(_FEWEST_PEOPLE, people / (5 * classes))
    for k in np.flatnonzero((expected < fewest - 0.5) | (assigned < fewest / 2)).tolist():
        diagnosis.empty.append(k + 1)
        diagnosis.problems.append(
            f"Class {k + 1} is empty or nearly so: it is expected to hold {expected[k]:.1f} people and is the "
            f"likeliest class of {assigned[k]}. Fit fewer classes, or look for outliers."
        )
    for k, other in combinations(range(classes), 2):
        if min(expected[k], expected[other]) > 0.5 and (apart := separation(probabilities, k, other)) < _TWIN:
            diagnosis.twins.append((k + 1, other + 1))
            diagnosis.problems.append(
                f"Classes {k + 1} and {other + 1} are twins: a person's data remove only {apart:.0%} of the doubt "
                "between them. Fit fewer classes."
            )
