"""The table of features: a row for each feature and size, and a column for each way in."""

from collections.abc import Callable
from functools import lru_cache, partial

from ..lab import Lab
from ..options import ROOT
from ..results import Sheet, show
from .data import Size
from .statements import CHANGES, QUERIES
from .transfers import TRANSFERS, Timings
from .ways import WAYS, timings

SMALL_ROWS, LARGE_ROWS = 100, 10_000_000
# A gap is marked when the peer is this many times faster.
GAP = 2


@lru_cache(maxsize=1)
def sized(lab: Lab, rows: int) -> Size:
    return Size(lab, rows, rows == SMALL_ROWS)


def cells(measure: Callable[[Size], Timings], is_small: bool, lab: Lab) -> list[str]:
    size = sized(lab, SMALL_ROWS if is_small else lab.scaled(LARGE_ROWS))
    found, peer = dict.fromkeys(WAYS, ""), ""
    for way, seconds in measure(size):
        own = seconds.pop("ampdb")
        found[way] = show(own, "s")
        for peer in seconds:
            ratio = f"{seconds[peer] / own:.2f}x"
            found[way] += f", **{ratio}**" if own > GAP * seconds[peer] else f", {ratio}"
    return [show(size.rows), peer, *found.values()]


def sheet() -> Sheet:
    # Changes come last, as the other features' answers depend on the generated rows.
    features: dict[str, Callable[[Size], Timings]] = {
        **{name: partial(timings, feature) for name, feature in QUERIES.items()},
        **TRANSFERS,
        **{name: partial(timings, feature) for name, feature in CHANGES.items()},
    }
    rows = {
        f"{size}/{name}": partial(cells, measure, size == "small")
        for size in ("small", "large")
        for name, measure in features.items()
    }
    return Sheet(ROOT / "docs/features.md", ("Rows", "Peer", *WAYS), rows)
