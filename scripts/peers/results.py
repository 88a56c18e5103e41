"""The rows of the table: how they are registered, judged and written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from .lab import Figures, Lab
from .options import ROOT, SYSTEMS

START, END = "<!-- results -->", "<!-- end of results -->"
VERDICTS = ("yes", "**no**")
FAILED, NOT_RUN = "**failed**", "not run"
HEADINGS = ("Work", *SYSTEMS, "Ratio", "Target", "Met", "Note")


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

    def cells(self) -> list[str]:
        ratio, met = self.ratio(), self.met
        if met is None and ratio is not None and self.target is not None:
            met = ratio >= self.target
        return [
            self.work,
            *(show(self.figures[system], self.unit) if system in self.figures else "" for system in SYSTEMS),
            "" if ratio is None else f"{ratio:.2f}x",
            "" if self.target is None else f"{self.target:.2g}x",
            "" if met is None else VERDICTS[not met],
            self.note,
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


def line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(' '.join(cell.replace('|', '/').split()) for cell in cells)} |"


@dataclass(frozen=True)
class Sheet:
    """A table on a page of the docs, and how to measure each of its rows."""

    path: Path
    headings: Sequence[str]
    rows: Mapping[str, Callable[[Lab], list[str]]]

    def heading(self) -> str:
        return line(["Row", *self.headings])

    def line(self, name: str, cells: Sequence[str]) -> str:
        return line([f"`{name}`", *cells, *[""] * (len(self.headings) - len(cells))])

    def lines(self) -> dict[str, str]:
        """The page's rows, by name."""
        table = self.path.read_text().partition(START)[2].partition(END)[0]
        return {text.split("`")[1]: text for text in table.splitlines() if text.startswith("| `")}

    def measured(self) -> set[str]:
        return {name for name, text in self.lines().items() if FAILED not in text and NOT_RUN not in text}

    def write(self, name: str, cells: Sequence[str], setting: str) -> None:
        """Replaces one row, and keeps the others. So a long run can be made in parts."""
        lines = self.lines() | {name: self.line(name, cells)}
        rows = [lines.get(name) or self.line(name, [NOT_RUN]) for name in self.rows]
        met, missed = (sum(f"| {verdict} |" in row for row in rows) for verdict in VERDICTS)
        tally = f" {met} of the {met + missed} targets that were measured are met." * (met + missed > 0)
        table = [self.heading(), "|---" * (len(self.headings) + 1) + "|", *rows]
        before, _, rest = self.path.read_text().partition(START)
        self.path.write_text(
            "\n".join([before + START, setting + tally, "", *table, END + rest.partition(END)[2]])
        )


def targets() -> Sheet:
    def cells(measure: Measure, lab: Lab) -> list[str]:
        return measure(lab).cells()

    rows = {name: partial(cells, measure) for name, measure in ROWS.items()}
    return Sheet(ROOT / "docs/performance.md", HEADINGS, rows)
