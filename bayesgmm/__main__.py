"""``python -m bayesgmm``."""

from bayesgmm.cli import program

raise SystemExit(program())
