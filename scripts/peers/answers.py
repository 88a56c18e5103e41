"""Comparing answers across systems, which print the same value in different ways."""

import math
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal, InvalidOperation

Rows = Sequence[Sequence[object]]
# Stands in TPC-H's answers for a value that is not known.
ANY = "*"


class WrongAnswerError(Exception):
    pass


def same(found: object, right: object, tolerance: float) -> bool:
    if found is None or right is None:
        return found is right
    if isinstance(right, bool):
        return str(found).lower()[0] in ("t1" if right else "f0")
    if isinstance(right, datetime):
        return datetime.fromisoformat(str(found)) == right
    if isinstance(right, float):
        # Sums of floats depend on their order, and an average may come as a decimal of few places.
        return math.isclose(float(str(found)), right, rel_tol=1e-9, abs_tol=1e-4)
    try:
        exact = Decimal(str(right))
        return abs(Decimal(str(found)) - exact) <= (tolerance if "." in str(right) else 0)
    except InvalidOperation:
        return str(right).strip() in (str(found).strip(), ANY)


def check(who: str, sql: str, found: Rows, right: Rows, tolerance: float = 0) -> None:
    if len(found) != len(right):
        raise WrongAnswerError(f"{who} gave {len(found)} rows, not {len(right)}, for {sql[:80]}")
    for row, right_row in zip(found, right, strict=True):
        pairs = zip(row, right_row, strict=False)
        if len(row) != len(right_row) or not all(same(*pair, tolerance) for pair in pairs):
            raise WrongAnswerError(f"{who} gave {row}, not {right_row}, for {sql[:80]}")
