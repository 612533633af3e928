"""Refusing work that cannot fit in memory, before it starts."""

import os

import psutil

from bayesgmm.errors import ModelError


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse a step that needs more bytes than the machine has, or than ``BAYESGMM_MEMORY`` allows in GB."""
    chosen = os.environ.get("BAYESGMM_MEMORY")
    try:
        limit = float(chosen) * 1e9 if chosen else psutil.virtual_memory().total
    except ValueError:
        raise ModelError(f"BAYESGMM_MEMORY={chosen!r} must be a number of gigabytes, such as 16.") from None
    if size > limit:
        whose = "BAYESGMM_MEMORY allows" if chosen else "this machine has"
        raise ModelError(
            f"{what} would take about {size / 1e9:,.3g} GB of memory, and {whose} {limit / 1e9:,.3g}. {remedy}"
        )
