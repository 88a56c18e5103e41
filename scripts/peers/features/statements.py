"""The statements. `{n}` is the run's number, from 1, and `{key}` is a tracking number that goes with it."""

from dataclasses import dataclass

# One text for all, or ampdb's and then the peers'.
Sql = str | tuple[str, str]


@dataclass(frozen=True)
class Feature:
    sql: Sql
    # Run before and after each timing, off the clock.
    before: Sql | None = None
    after: str | None = None
    # For a change, a query whose answer must then be the peer's.
    check: str | None = None
    # It needs an index, so its peer is PostgreSQL at either size.
    by_key: bool = False


def totals(query: str, *columns: str) -> Feature:
    """Makes a large result small, so that the time is the query's and not the transfer's."""
    return Feature(f"SELECT COUNT(*), {', '.join(columns)} FROM ({query}) AS q")


def over(window: str) -> Feature:
    return totals(f"SELECT {window} AS w FROM parcels WHERE depot <> {{n}}", "MIN(w)", "MAX(w)")


def made(sql: Sql, before: Sql | None = None, check: str = "COUNT(*)") -> Feature:
    """A statement that makes or fills the table `made`."""
    return Feature(sql, before, "DROP TABLE made", f"SELECT {check} FROM made")


def on_added_row(sql: str) -> Feature:
    """It leaves no trace, so that ampdb's table stays like that of the peer that takes no part."""
    return Feature(sql, ADD, REMOVE, ONE_KEY, by_key=True)


def filled(definition: str) -> Feature:
    """INSERT ... SELECT into a table of one kind. The peer's is a plain one, which checks nothing."""
    return made(FILL, (f"CREATE {definition}", f"CREATE TABLE made ({NARROW})"), "SUM(fee)")


KEY = "tracking = {key} AND leg = 0"
SUMS = "SELECT COUNT(*), SUM(fee), SUM(leg) FROM parcels"
ONE_KEY = "SELECT leg, fee FROM parcels WHERE tracking = {key} ORDER BY 1"
JOIN = "parcels p JOIN customers c ON c.id = p.customer"
COPY = "CREATE TABLE made AS SELECT tracking, leg, customer, fee, shipped FROM parcels"
NARROW = (
    "tracking VARCHAR(20) NOT NULL, leg SMALLINT NOT NULL, customer BIGINT, fee DECIMAL(12,2), shipped DATE"
)
FILL = (
    "INSERT INTO made (tracking, leg, customer, fee, shipped) "
    "SELECT tracking, leg, customer, fee, shipped FROM parcels WHERE depot <> {n}"
)
REMOVE = "DELETE FROM parcels WHERE tracking = {key} AND leg = 9"
ADD = "INSERT INTO parcels (tracking, leg, fee) VALUES ({key}, 9, 1.50)"

QUERIES = {
    "constant": Feature("SELECT {n} + 1"),
    "count": Feature("SELECT COUNT(*) FROM parcels"),
    "lookup": Feature(f"SELECT customer, fee, scanned, note FROM parcels WHERE {KEY}", by_key=True),
    "lookup-list": Feature("SELECT name FROM customers WHERE id IN ({n}, 0, 5, 7) ORDER BY 1", by_key=True),
    "lookup-join": Feature(f"SELECT c.name, p.fee FROM {JOIN} WHERE {KEY}", by_key=True),
    "key-prefix": Feature(ONE_KEY),
    "limit": totals("SELECT fee FROM parcels WHERE depot <> {n} LIMIT 10", "COUNT(fee)"),
    "filter": Feature("SELECT SUM(fee) FROM parcels WHERE depot = {n} OR weight > 9 AND NOT fragile"),
    "like": Feature("SELECT COUNT(*) FROM parcels WHERE note ILIKE '%AB%door%' AND depot <> {n}"),
    "regexp": Feature("SELECT MAX(REGEXP_REPLACE(note, '[aeiou]+', '-')) FROM parcels WHERE depot <> {n}"),
    "text-functions": Feature(
        "SELECT MAX(UPPER(SUBSTR(note, 2, 5)) || TRIM(state)), SUM(LENGTH(note)) FROM parcels "
        "WHERE depot <> {n}"
    ),
    "date-functions": Feature(
        "SELECT DATE_TRUNC('month', scanned), MAX(shipped + 30), SUM(EXTRACT(HOUR FROM scanned)) "
        "FROM parcels WHERE depot <> {n} GROUP BY 1 ORDER BY 1"
    ),
    "arithmetic": Feature("SELECT SUM(fee * (leg + {n}) - depot), MAX(SQRT(weight) / 3) FROM parcels"),
    "division": Feature("SELECT MAX(ROUND(fee / (depot + {n}), 1)) FROM parcels"),
    "case": Feature(
        "SELECT SUM(CASE WHEN fragile THEN fee WHEN depot < {n} THEN 1 END), MAX(COALESCE(note, "
        "state)) FROM parcels"
    ),
    "casts": Feature(
        "SELECT MAX(CAST(customer + {n} AS VARCHAR(20))), SUM(CAST(SUBSTR(tracking, 4) AS BIGINT)), "
        "MAX(CAST(scanned AS DATE)) FROM parcels"
    ),
    "group-few": Feature(
        "SELECT state, leg, COUNT(note), AVG(weight), MAX(fee) FROM parcels WHERE depot <> {n} "
        "GROUP BY 1, 2 ORDER BY 1, 2"
    ),
    "group-many": totals(
        "SELECT tracking, SUM(fee) AS s FROM parcels GROUP BY 1 HAVING MAX(depot) > {n}", "MAX(s)"
    ),
    "count-distinct": Feature(
        "SELECT COUNT(DISTINCT tracking), COUNT(DISTINCT customer) FROM parcels WHERE depot <> {n}"
    ),
    "distinct": totals("SELECT DISTINCT customer, shipped FROM parcels WHERE depot <> {n}", "MAX(shipped)"),
    "rollup": totals(
        "SELECT state, depot, leg, SUM(fee) AS s FROM parcels WHERE depot <> {n} "
        "GROUP BY ROLLUP (state, depot, leg)",
        "SUM(s)",
    ),
    "statistics": Feature("SELECT STDDEV_SAMP(weight), CORR(weight, depot) FROM parcels WHERE depot <> {n}"),
    "median": Feature(
        "SELECT state, PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY weight) FROM parcels WHERE depot <> {n} "
        "GROUP BY 1 ORDER BY 1"
    ),
    "string-agg": totals(
        "SELECT STRING_AGG(state, ',') AS s FROM parcels WHERE depot <> {n} GROUP BY customer",
        "SUM(LENGTH(s))",
    ),
    "top": Feature(
        (
            "SELECT TOP 10 tracking, leg, note FROM parcels WHERE depot <> {n} ORDER BY fee DESC, 1, 2",
            "SELECT tracking, leg, note FROM parcels WHERE depot <> {n} ORDER BY fee DESC, 1, 2 LIMIT 10",
        )
    ),
    "offset": Feature(
        "SELECT tracking FROM parcels WHERE depot <> {n} ORDER BY scanned, 1, leg LIMIT 3 OFFSET 500000"
    ),
    "join-skewed": Feature(
        f"SELECT country, SUM(fee) FROM {JOIN} WHERE depot <> {{n}} GROUP BY 1 ORDER BY 1"
    ),
    "join-local": Feature(
        "SELECT SUM(a.fee), MAX(b.shipped) FROM parcels a JOIN parcels b ON a.tracking = b.tracking "
        "AND a.leg = b.leg WHERE a.depot <> {n}"
    ),
    "join-text": Feature(
        "SELECT SUM(b.shipped - a.shipped) FROM parcels a JOIN parcels b ON a.tracking = b.tracking "
        "AND a.leg + 1 = b.leg WHERE a.depot <> {n}"
    ),
    "join-outer": Feature(
        "SELECT COUNT(*), COUNT(c.id) FROM customers c FULL JOIN (SELECT * FROM parcels "
        "WHERE depot <= {n}) p "
        "ON c.id = p.customer + 3"
    ),
    "join-range": Feature(
        "SELECT COUNT(*) FROM parcels p JOIN (SELECT id FROM customers WHERE id < 10) b "
        "ON p.weight BETWEEN b.id AND b.id + 1 WHERE depot <> {n}"
    ),
    "exists": Feature(
        "SELECT COUNT(*) FROM customers c WHERE NOT EXISTS "
        "(SELECT 1 FROM parcels WHERE customer = c.id AND depot > {n} AND fee > c.credit)"
    ),
    "not-in": Feature(
        "SELECT COUNT(*) FROM parcels WHERE customer NOT IN (SELECT id FROM customers WHERE credit > {n})"
    ),
    "correlated": Feature(
        "SELECT COUNT(*) FROM parcels p WHERE fee > {n} + (SELECT MIN(fee) FROM parcels "
        "WHERE customer = p.customer)"
    ),
    "union": totals("SELECT customer FROM parcels UNION SELECT id + {n} FROM customers", "SUM(customer)"),
    "except": totals(
        "SELECT tracking FROM parcels EXCEPT SELECT tracking FROM parcels WHERE depot <= {n}", "MAX(tracking)"
    ),
    "cte-twice": Feature(
        "WITH s AS (SELECT customer, SUM(fee) AS fees FROM parcels WHERE depot <> {n} GROUP BY 1) "
        "SELECT COUNT(*) FROM s WHERE fees > (SELECT AVG(fees) FROM s)"
    ),
    "recursive": Feature(
        "WITH RECURSIVE r (id) AS (SELECT id FROM customers WHERE id = {n} UNION ALL "
        "SELECT c.id FROM r JOIN customers c ON c.id = r.id * 2) SELECT COUNT(*), MAX(id) FROM r"
    ),
    "row-number": over("customer + ROW_NUMBER() OVER (ORDER BY scanned, tracking, leg)"),
    "csum": Feature(
        (
            "SELECT MAX(w) FROM (SELECT CSUM(1, 1) AS w FROM parcels WHERE depot <> {n}) AS q",
            "SELECT MAX(w) FROM (SELECT ROW_NUMBER() OVER () AS w FROM parcels WHERE depot <> {n}) AS q",
        )
    ),
    "view": Feature(
        "SELECT SUM(fee) FROM delivered WHERE depot = {n}",
        before="CREATE VIEW delivered AS SELECT * FROM parcels WHERE state = 'delivered'",
        after="DROP VIEW delivered",
    ),
    "rank": over("RANK() OVER (PARTITION BY customer ORDER BY fee)"),
    "lag": over("fee - LAG(fee) OVER (PARTITION BY tracking ORDER BY leg)"),
    "moving-sum": over("SUM(fee) OVER (PARTITION BY depot ORDER BY scanned, tracking, leg ROWS 6 PRECEDING)"),
    "partition-sum": over("SUM(fee) OVER (PARTITION BY customer) - fee"),
    "qualify": Feature(
        (
            (
                "SELECT SUM(fee) FROM (SELECT fee FROM parcels WHERE depot <> {n} "
                "QUALIFY ROW_NUMBER() OVER (PARTITION BY tracking ORDER BY leg DESC) = 1) AS q"
            ),
            (
                "SELECT SUM(fee) FROM (SELECT fee, "
                "ROW_NUMBER() OVER (PARTITION BY tracking ORDER BY leg DESC) AS r "
                "FROM parcels WHERE depot <> {n}) AS q WHERE r = 1"
            ),
        )
    ),
    "sample": Feature(
        (
            "SELECT COUNT(fee) FROM (SELECT fee FROM parcels SAMPLE 20) AS q",
            "SELECT COUNT(fee) FROM (SELECT fee FROM parcels ORDER BY RANDOM() LIMIT 20) AS q",
        )
    ),
    "hashing": Feature(
        (
            "SELECT COUNT(*) FROM parcels WHERE HASHAMP(HASHBUCKET(HASHROW(tracking))) >= 0",
            "SELECT COUNT(*) FROM parcels WHERE REVERSE(tracking) <> ''",
        )
    ),
    "catalog": Feature("SELECT COUNT(*) FROM information_schema.columns WHERE table_name = 'parcels'"),
}

CHANGES = {
    "insert": Feature(ADD, after=REMOVE, check=ONE_KEY, by_key=True),
    "upsert": on_added_row(f"{ADD} ON CONFLICT (tracking, leg) DO UPDATE SET fee = EXCLUDED.fee + 1"),
    "update-key": on_added_row("UPDATE parcels SET fee = fee + 1 WHERE tracking = {key} AND leg = 9"),
    "delete-key": on_added_row(REMOVE),
    "insert-100": made(
        "INSERT INTO made VALUES "
        + ", ".join(f"({{key}}, {leg}, 7, 1.50, '2024-02-29')" for leg in range(100)),
        before=f"CREATE TABLE made ({NARROW}, PRIMARY KEY (tracking, leg))",
    ),
    "update-some": Feature("UPDATE parcels SET fee = fee + 1 WHERE depot = {n}", check=SUMS),
    "update-all": made("UPDATE made SET fee = fee + {n}", before=COPY, check="SUM(fee)"),
    "update-join": Feature(
        "UPDATE parcels SET fee = fee + 1 FROM customers c "
        "WHERE c.id = customer AND c.credit < {n} AND c.id > 5",
        check=SUMS,
    ),
    "update-moves": Feature("UPDATE parcels SET leg = leg + 100 WHERE depot = {n}", check=SUMS),
    "delete-some": made("DELETE FROM made WHERE customer % 10 = {n}", before=COPY),
    "delete-all": made("DELETE FROM made", before=COPY),
    "merge": Feature(
        "MERGE INTO customers c USING (SELECT customer, SUM(fee) AS fees FROM parcels "
        "WHERE depot = {n} GROUP BY 1) s "
        "ON c.id = s.customer + 3 WHEN MATCHED THEN UPDATE SET credit = c.credit - s.fees "
        "WHEN NOT MATCHED THEN INSERT (id, credit) VALUES (s.customer + 3, s.fees)",
        check="SELECT COUNT(*), SUM(credit) FROM customers",
    ),
    "create-table": made(f"CREATE TABLE made ({NARROW}, PRIMARY KEY (tracking, leg))"),
    "create-as": made(COPY),
    "add-column": made("ALTER TABLE made ADD extra INTEGER DEFAULT 7", before=COPY, check="SUM(extra)"),
    "drop-table": Feature("DROP TABLE made", before=COPY),
    "fill-plain": filled(f"TABLE made ({NARROW}) NO PRIMARY INDEX"),
    "fill-keyed": filled(f"TABLE made ({NARROW}) UNIQUE PRIMARY INDEX (tracking, leg)"),
    "fill-set": filled(f"SET TABLE made ({NARROW}) PRIMARY INDEX (customer)"),
    "fill-check": filled(f"TABLE made ({NARROW}, CHECK (fee > 0 AND leg >= 0)) PRIMARY INDEX (tracking)"),
    "fill-identity": filled(
        f"TABLE made (id BIGINT GENERATED ALWAYS AS IDENTITY, {NARROW}) PRIMARY INDEX (id)"
    ),
    "fill-secondary": filled(f"TABLE made ({NARROW}) PRIMARY INDEX (customer) UNIQUE INDEX (tracking, leg)"),
    "fill-any-case": filled(
        f"TABLE made ({NARROW.replace('(20)', '(20) NOT CASESPECIFIC')}) UNIQUE PRIMARY INDEX (tracking, leg)"
    ),
    "fill-partitioned": filled(
        f"TABLE made ({NARROW}) PRIMARY INDEX (tracking) PARTITION BY "
        "RANGE_N(shipped BETWEEN DATE '2022-01-01' AND DATE '2024-12-31' EACH INTERVAL '1' MONTH)"
    ),
    "fill-volatile": filled(
        f"VOLATILE TABLE made ({NARROW}) PRIMARY INDEX (tracking) ON COMMIT PRESERVE ROWS"
    ),
}
