"""Random queries that mean the same in ampdb and in DuckDB, and have one right answer."""

from collections.abc import Callable
from itertools import count
from random import Random

from .tables import KINDS, Column, Table, literal

Scope = list[Column]
COMPARISONS = ["=", "<>", "<>", "<", "<=", ">", ">="]
FRAMES = ["UNBOUNDED PRECEDING", "2 PRECEDING", "CURRENT ROW", "1 FOLLOWING", "UNBOUNDED FOLLOWING"]


class Writer:
    """`depth` is how many more levels may nest, and `outer` holds the columns of enclosing queries."""

    def __init__(self, random: Random, tables: list[Table]) -> None:
        self.random = random
        self.relations = [(table.name, table.columns) for table in tables]
        self.numbers = count(1)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *forms: Callable[[], str]) -> str:
        return self.random.choice(forms)()

    def one_of(self, *words: str) -> str:
        return self.random.choice(words)

    def kinds(self, most: int) -> list[str]:
        return self.random.choices(KINDS, k=self.random.randint(1, most))

    def leaf(self, kind: str, scope: Scope) -> str:
        names = [column.name for column in scope if column.kind == kind]
        return self.random.choice(names) if names and self.chance(0.85) else literal(self.random, kind)

    def value(self, kind: str, scope: Scope, depth: int) -> str:
        if kind == "bool" and depth > 0 and self.chance(0.7):
            return self.condition(scope, depth - 1)
        if depth <= 0 or self.chance(0.5):
            return self.leaf(kind, scope)

        def of(kind: str = kind) -> str:
            return self.value(kind, scope, depth - 1)

        forms: dict[str, list[Callable[[], str]]] = {
            "int": [
                lambda: f"({of()} {self.one_of('+', '-', '*')} {of()})",
                lambda: f"({of()} {self.one_of('/', '%')} NULLIF({of()}, 0))",
                lambda: f"{self.one_of('ABS', '-')}({of()})",
                lambda: f"LENGTH({of('text')})",
                lambda: f"EXTRACT({self.one_of('YEAR', 'MONTH', 'DAY')} FROM {of('date')})",
                lambda: f"({of('date')} - {of('date')})",
                lambda: f"CAST({of(self.one_of('decimal', 'bool'))} AS INTEGER)",
            ],
            "decimal": [
                lambda: f"({of()} {self.one_of('+', '-', '*')} {self.leaf(self.one_of(kind, 'int'), scope)})",
                lambda: f"CAST({of(self.one_of(kind, 'int'))} AS DECIMAL(15,1))",
                lambda: f"{self.one_of('ABS', 'FLOOR', 'CEIL', 'ROUND')}({of()})",
            ],
            "float": [lambda: f"({of()} {self.one_of('+', '-', '*')} {of(self.one_of(kind, 'int'))})"],
            "text": [
                lambda: f"({of()} || {of()})",
                lambda: f"{self.one_of('UPPER', 'LOWER', 'TRIM', 'REVERSE')}({of()})",
                lambda: f"SUBSTRING({of()} FROM {self.one_of('1', '2')} FOR {self.one_of('0', '1', '3')})",
                lambda: f"CAST({of(self.one_of('int', 'date'))} AS VARCHAR)",
            ],
            "date": [
                lambda: f"({of()} {self.one_of('+', '-')} {self.random.randint(0, 40)})",
                lambda: f"CAST({of()} + INTERVAL '{self.random.randint(1, 14)}' MONTH AS DATE)",
            ],
            "bool": [],
        }
        return self.pick(
            *forms[kind],
            lambda: f"CASE WHEN {self.condition(scope, depth - 1)} THEN {of()} ELSE {of()} END",
            lambda: f"{self.one_of('COALESCE', 'NULLIF', 'GREATEST', 'LEAST')}({of()}, {of()})",
            lambda: self.scalar_subquery(kind, scope, depth - 1),
        )

    def condition(self, scope: Scope, depth: int) -> str:
        kind = self.random.choice(scope).kind if scope else "int"
        other = self.one_of("int", "decimal") if kind in ("int", "decimal") else kind
        negated = self.one_of("", "NOT ")

        def of(kind: str = kind) -> str:
            return self.value(kind, scope, depth - 1)

        def rows() -> str:
            return self.query([kind], scope if self.chance(0.5) else [], depth - 1)

        forms: list[Callable[[], str]] = [
            lambda: f"{of()} {self.one_of(*COMPARISONS)} {of(other)}",
            lambda: f"{of()} {self.one_of(*COMPARISONS)} {literal(self.random, other)}",
            lambda: f"{of()} IS {negated}{self.one_of('NULL', f'DISTINCT FROM {of(other)}')}",
            lambda: f"{of()} {negated}BETWEEN {of()} AND {of(other)}",
            lambda: f"{of()} {negated}IN ({of()}, {literal(self.random, kind)}, {self.one_of(of(), 'NULL')})",
            lambda: f"{of('text')} {negated}LIKE '{self.one_of('a%', '%b%', '_', '%a', '%')}'",
        ]
        if depth > 0:
            forms += [
                lambda: f"{self.condition(scope, depth - 1)} AND {self.condition(scope, depth - 1)}",
                lambda: f"{self.condition(scope, depth - 1)} OR {self.condition(scope, depth - 1)}",
                lambda: f"NOT {self.condition(scope, depth - 1)}",
                lambda: f"{negated}EXISTS ({self.query([kind], scope, depth - 1)})",
                lambda: f"{of()} {negated}IN ({rows()})",
                lambda: f"{of()} {self.one_of(*COMPARISONS)} {self.one_of('ANY', 'ALL')} ({rows()})",
            ]
        return f"({self.pick(*forms)})"

    def link(self, left: Scope, right: Scope) -> str:
        pairs = [(a.name, b.name) for a in left for b in right if a.kind == b.kind]
        if not pairs:
            return "1 = 1"
        a, b = self.random.choice(pairs)
        return f"{a} {self.one_of(*['='] * 12, '<', '<>', 'IS NOT DISTINCT FROM')} {b}"

    def relation(self, outer: Scope, depth: int) -> tuple[str, Scope]:
        alias = f"r{next(self.numbers)}"
        text, columns = self.random.choice(self.relations)
        if depth > 0 and self.chance(0.3):
            kinds = self.kinds(3)
            text = f"({self.query(kinds, outer if self.chance(0.3) else [], depth - 1)})"
            columns = [Column(f"c{number}", kind) for number, kind in enumerate(kinds)]
        return f"{text} {alias}", [Column(f"{alias}.{column.name}", column.kind) for column in columns]

    def source(self, outer: Scope, depth: int) -> tuple[str, Scope]:
        """FROM and WHERE."""
        text, scope = self.relation(outer, depth)
        for _ in range(self.random.choice([0, 0, 1, 1, 2]) if depth > 0 else int(self.chance(0.2))):
            right, columns = self.relation([], depth)
            conditions = [self.link(scope, columns) for _ in range(self.random.choice([1, 1, 1, 2]))]
            scope = scope + columns
            conditions += [self.condition(scope, 0)] * self.chance(0.3)
            kind = self.one_of("INNER", "INNER", "LEFT", "RIGHT", "FULL")
            text += f" {kind} JOIN {right} ON {' AND '.join(conditions)}"
        conditions = [self.link(scope, outer)] if outer and self.chance(0.8) else []
        visible = scope + outer * self.chance(0.3)
        conditions += [
            self.condition(visible, depth) for _ in range(self.random.choice([0, 0, 0, 1, 1, 1, 2]))
        ]
        return f"FROM {text}" + (f" WHERE {' AND '.join(conditions)}" if conditions else ""), scope

    def aggregate(self, kind: str, scope: Scope, over: str = "") -> str:
        distinct = "DISTINCT " * (not over and self.chance(0.25))
        after = f" FILTER (WHERE {self.condition(scope, 0)})" * self.chance(0.1) + over
        names = ["MIN", "MAX", *["SUM", "SUM"] * (kind in ("int", "decimal", "float"))]
        if kind == "int" and self.chance(0.4):
            return f"COUNT({self.one_of('*', distinct + self.random.choice(scope).name)}){after}"
        call = f"{self.one_of(*names)}({distinct}{self.value(kind, scope, int(self.chance(0.3)))}){after}"
        return f"CAST({call} AS BIGINT)" if kind == "int" else call

    def window(self, kind: str, scope: Scope, may_count_rows: bool) -> str:
        """What counts rows is ordered by every column, so that only equal rows can change places."""
        partition = f"PARTITION BY {self.random.choice(scope).name} " * self.chance(0.6)
        order = f"ORDER BY {self.random.choice(scope).name}{self.direction()}"
        total = f"{partition}{order}, {', '.join(column.name for column in scope)}"
        start = self.random.randrange(4)
        frame = f"BETWEEN {FRAMES[start]} AND {FRAMES[self.random.randint(max(start, 1), 4)]}"
        forms: list[Callable[[], str]] = [
            lambda: self.aggregate(kind, scope, f" OVER ({partition})"),
            lambda: self.aggregate(kind, scope, f" OVER ({partition}{order})"),
            lambda: self.aggregate(
                kind, scope, f" OVER ({partition}ORDER BY {self.leaf('int', scope)} + 0 RANGE {frame})"
            ),
        ]
        if kind == "int":
            forms += [lambda: f"{self.one_of('RANK', 'DENSE_RANK')}() OVER ({partition}{order})"] * 2
            forms += (
                [lambda: f"{self.one_of('ROW_NUMBER()', 'NTILE(3)')} OVER ({total})"] * may_count_rows * 2
            )
        if kind == "float":
            share = self.one_of("PERCENT_RANK", "CUME_DIST")
            forms += [lambda: f"FLOOR({share}() OVER ({partition}{order}) * 64)"]
        if may_count_rows:
            name, shift = self.one_of("FIRST_VALUE", "LAST_VALUE"), self.one_of("LAG", "LEAD")
            nulls = self.one_of("", "", " IGNORE NULLS")
            rest = self.one_of("", ", 2", f", 3, {self.leaf(kind, scope)}")
            forms += [
                lambda: self.aggregate(kind, scope, f" OVER ({total} ROWS {frame})"),
                lambda: (
                    f"{name}({self.leaf(kind, scope)}{nulls}) OVER ({total} {self.one_of('', 'ROWS ' + frame)})"
                ),
                lambda: f"{shift}({self.leaf(kind, scope)}{rest}) OVER ({total})",
            ]
        return self.pick(*forms)

    def direction(self) -> str:
        return self.one_of("", " DESC") + self.one_of("", "", " NULLS FIRST", " NULLS LAST")

    def scalar_subquery(self, kind: str, outer: Scope, depth: int) -> str:
        outer = outer if self.chance(0.7) else []
        if self.chance(0.3):
            return f"({self.select([kind], outer, depth)} ORDER BY 1{self.direction()} LIMIT 1)"
        source, scope = self.source(outer, depth)
        return f"(SELECT {self.aggregate(kind, scope)} {source})"

    def select(self, kinds: list[str], outer: Scope, depth: int) -> str:
        source, scope = self.source(outer, depth)
        form = self.random.random()
        if form < 0.3:
            keys = self.random.sample(scope, min(len(scope), self.random.choice([0, 1, 1, 2])))
            names = [key.name for key in keys]
            items = [
                self.value(kind, keys, depth) if names and self.chance(0.4) else self.aggregate(kind, scope)
                for kind in kinds
            ]
            if names:
                listed = ", ".join(names)
                sets = [f"ROLLUP ({listed})", f"CUBE ({listed})", f"GROUPING SETS (({names[0]}), ({listed}))"]
                source += f" GROUP BY {self.one_of(*sets) if not outer and self.chance(0.2) else listed}"
            if self.chance(0.3):
                source += f" HAVING {self.aggregate('int', scope)} {self.one_of(*COMPARISONS)} 2"
        elif form < 0.45:
            items = [
                self.window(kind, scope, at == 0) if at == 0 or self.chance(0.3) else self.leaf(kind, scope)
                for at, kind in enumerate(kinds)
            ]
        else:
            items = [self.value(kind, scope + outer * self.chance(0.2), depth) for kind in kinds]
        listed = ", ".join(f"{item} AS c{number}" for number, item in enumerate(items))
        return f"SELECT {'DISTINCT ' * self.chance(0.15)}{listed} {source}"

    def order(self, kinds: list[str]) -> str:
        keys = self.random.sample(range(1, len(kinds) + 1), len(kinds))
        return f" ORDER BY {', '.join(f'{key}{self.direction()}' for key in keys)}"

    def limit(self) -> str:
        return f" LIMIT {self.random.randint(0, 9)}" + f" OFFSET {self.random.randint(1, 3)}" * self.chance(
            0.3
        )

    def query(self, kinds: list[str], outer: Scope, depth: int) -> str:
        text = self.select(kinds, outer, depth)
        if self.chance(0.12):
            operation = self.one_of("UNION", "INTERSECT", "EXCEPT") + self.one_of("", " ALL")
            text += f" {operation} {self.select(kinds, outer, depth - 1)}"
        return text + (self.order(kinds) + self.limit() if self.chance(0.1) else "")

    def statement(self) -> tuple[str, bool]:
        """A query, and whether the order of its rows counts."""
        prefix, kinds = "", self.kinds(4)
        if self.chance(0.15):
            shared = ["int", *self.kinds(2)]
            text = self.query(shared, [], 1)
            if self.chance(0.3):
                rest = "".join(f", c{number}" for number in range(1, len(shared)))
                again = f"SELECT c0 + 1{rest} FROM w WHERE c0 BETWEEN 0 AND 5"
                text = f"({text}) UNION {self.one_of('', 'ALL ')}{again}"
            prefix = f"WITH RECURSIVE w AS ({text}) "
            self.relations += [("w", [Column(f"c{number}", kind) for number, kind in enumerate(shared)])] * 3
        depth = self.random.choice([1, 1, 2, 2, 3])
        if self.chance(0.3):
            return prefix + self.select(kinds, [], depth) + self.order(kinds) + self.limit() * self.chance(
                0.4
            ), True
        return prefix + self.query(kinds, [], depth), False
