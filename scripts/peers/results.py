"""The rows of the table: how they are registered, judged and written."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .lab import Figures, Lab
from .options import SYSTEMS

START, END = "<!-- results -->", "<!-- end of results -->"
HEADINGS = ("Row", "Work", *SYSTEMS, "Ratio", "Target", "Met", "Note")


@dataclass(frozen=True)
class Result:
    work: str
    # "s" and "B" are better when lower. Anything else is a rate, such as "rows/s".
    unit: str
    figures: Figures = field(default_factory=dict)
    # The least ratio that meets the target.
    target: float | None = None
    # What ampdb is held against. The default is the best peer.
    baseline: float | None = None
    note: str = ""
    # Overrules the ratio, for a target with a second condition.
    met: bool | None = None

    def ratio(self) -> float | None:
        """How many times better ampdb is."""
        lower_wins = self.unit in ("s", "B")
        peers = [figure for name, figure in self.figures.items() if name != "ampdb"]
        baseline = self.baseline or (min if lower_wins else max)(peers, default=None)
        if baseline is None or "ampdb" not in self.figures:
            return None
        return baseline / self.figures["ampdb"] if lower_wins else self.figures["ampdb"] / baseline

    def cells(self, name: str) -> list[str]:
        ratio, met = self.ratio(), self.met
        if met is None and ratio is not None and self.target is not None:
            met = ratio >= self.target
        return [
            f"`{name}`",
            self.work,
            *(show(self.figures[system], self.unit) if system in self.figures else "" for system in SYSTEMS),
            "" if ratio is None else f"{ratio:.2f}x",
            "" if self.target is None else f"{self.target:.2g}x",
            {None: "", True: "yes", False: "**no**"}[met],
            " ".join(self.note.replace("|", "/").split()),
        ]


Measure = Callable[[Lab], Result]
ROWS: dict[str, Measure] = {}


def row(name: str) -> Callable[[Measure], Measure]:
    def register(measure: Measure) -> Measure:
        ROWS[name] = measure
        return measure

    return register


def show(value: float, unit: str = "") -> str:
    """Three significant digits."""
    steps = [(1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")]
    if unit == "s":
        steps = [(1, ""), (1e-3, "m"), (1e-6, "µ")]
    size, prefix = next((step for step in steps if value >= step[0] * 0.9995), steps[-1])
    number = f"{value / size:.3g}"
    if unit in ("s", "B", "B/s"):
        return f"{number} {prefix}{unit}"
    return f"{number}{prefix}{' ' * unit[:1].isalpha()}{unit}"


def line(cells: list[str] | tuple[str, ...]) -> str:
    return f"| {' | '.join(cells)} |"


def write(path: Path, results: dict[str, Result], setting: str) -> None:
    """Replaces the rows that were run, and keeps the others."""
    before, _, rest = path.read_text().partition(START)
    old, _, after = rest.partition(END)
    lines = {text.split("`")[1]: text for text in old.splitlines() if text.startswith("| `")}
    lines |= {name: line(result.cells(name)) for name, result in results.items()}
    table = [line(HEADINGS), "|---" * len(HEADINGS) + "|", *(lines[name] for name in ROWS if name in lines)]
    path.write_text("\n".join([before + START, setting, "", *table, END + after]))
