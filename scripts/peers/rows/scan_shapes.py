"""Single-table queries of many shapes, on three tables that are unlike events."""

import statistics
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..lab import Figures, Lab
from ..results import Result, row
from ..tables import Table, choices, decimals, letters

ROWS = 10_000_000
LEAST_RATIO, MEAN_RATIO = 0.7, 2


def trips(rows: int) -> Table:
    random = np.random.default_rng(11)
    seconds = 1_672_531_200 + random.integers(0, 2 * 365 * 86_400, rows)
    columns = {
        "id": random.permutation(rows),
        "started": pa.array(seconds * 1_000_000, pa.timestamp("us")),
        "zone": random.integers(1, 266, rows, dtype=np.int32),
        "riders": pa.array(random.integers(1, 7, rows, dtype=np.int16), mask=random.random(rows) < 0.05),
        "distance": random.lognormal(1, 0.8, rows),
        "fare": random.lognormal(2.6, 0.6, rows).round(2),
        "tip": pa.array(random.exponential(3, rows).round(2), mask=random.random(rows) < 0.3),
        "payment": choices(random, ["card", "cash", "voucher", "disputed"], rows),
    }
    return Table("trips", pa.table(columns))


def sales(rows: int) -> Table:
    random = np.random.default_rng(12)
    columns = {
        "id": np.arange(rows),
        "customer": random.integers(0, rows // 10, rows, dtype=np.int32),
        "product": (random.zipf(1.2, rows) % 20_000).astype(np.int32),
        "sold": pa.array(random.integers(17_532, 20_089, rows, dtype=np.int32), pa.date32()),
        "quantity": random.integers(1, 51, rows, dtype=np.int32),
        "price": decimals(random.integers(99, 50_000, rows)),
        "region": choices(random, [f"region {number}" for number in range(25)], rows),
        "status": choices(random, ["open", "paid", "paid", "shipped", "shipped", "returned"], rows),
    }
    return Table("sales", pa.table(columns))


def visits(rows: int) -> Table:
    random = np.random.default_rng(13)
    words = letters(random, 9, 2000).to_pylist()
    hosts = [f"https://{word[: 4 + n % 6]}.example" for n, word in enumerate(words[:50])]
    sections = ["news", "shop", "shopping-cart", "search", "help", "blog", "video", "account", *words[50:150]]
    parts = (choices(random, hosts, rows), choices(random, sections, rows), choices(random, words, rows))
    columns = {
        "id": random.permutation(rows),
        "visitor": random.integers(0, 2**62, rows // 10)[random.integers(0, rows // 10, rows)],
        "url": pc.binary_join_element_wise(*parts, "/"),
        "phrase": choices(random, letters(random, 14, rows // 100).to_pylist(), rows),
        "browser": choices(
            random, [f"{word} {n}.0" for word in ("Fox", "Chromium") for n in range(40)], rows
        ),
        "millis": random.lognormal(5, 1, rows).astype(np.int32),
    }
    return Table("visits", pa.table(columns))


# Each query's table, what it shows, and its text. `{n}` is a fresh number from 1 to 9.
QUERIES: dict[str, tuple[Callable[[int], Table], str, str]] = {
    "float-sum": (
        trips,
        "floats, filtered",
        "SELECT SUM(fare), AVG(distance) FROM trips WHERE distance > 2.{n}",
    ),
    "float-math": (
        trips,
        "float arithmetic",
        "SELECT SUM(fare * 1.{n} + tip), MAX(fare / distance) FROM trips",
    ),
    "nulls": (trips, "NULLs", "SELECT COUNT(tip), AVG(tip), MIN(tip) FROM trips WHERE riders IS NOT NULL"),
    "null-groups": (
        trips,
        "a key with NULLs",
        "SELECT riders, COUNT(*), AVG(tip) FROM trips GROUP BY riders ORDER BY riders NULLS LAST",
    ),
    "hours": (
        trips,
        "a timestamp's hour",
        "SELECT EXTRACT(HOUR FROM started) AS h, COUNT(*), AVG(fare) FROM trips GROUP BY h ORDER BY h",
    ),
    "time-range": (
        trips,
        "a month of timestamps",
        (
            "SELECT COUNT(*), SUM(fare) FROM trips "
            "WHERE started >= TIMESTAMP '2024-0{n}-01 00:00:00' AND started < TIMESTAMP '2024-0{n}-28 00:00:00'"
        ),
    ),
    "two-keys": (
        trips,
        "two keys, 1,060 groups",
        "SELECT zone, payment, COUNT(*), SUM(fare) FROM trips GROUP BY zone, payment ORDER BY zone, payment",
    ),
    "top-floats": (
        trips,
        "top 10 rows",
        "SELECT id, zone, fare FROM trips ORDER BY distance DESC, id LIMIT 10",
    ),
    "in-numbers": (
        sales,
        "IN, numbers",
        "SELECT COUNT(*), SUM(price) FROM sales WHERE product IN ({n}, 17, 40, 95, 230, 1500, 7000, 19999)",
    ),
    "in-text": (
        sales,
        "IN, text",
        "SELECT SUM(quantity) FROM sales WHERE region IN ('region {n}', 'region 12', 'region 17', 'region 24')",
    ),
    "case": (
        sales,
        "CASE in sums",
        (
            "SELECT SUM(CASE WHEN status = 'returned' THEN price * quantity ELSE 0 END), "
            "SUM(CASE WHEN quantity > 4{n} THEN 1 ELSE 0 END) FROM sales"
        ),
    ),
    "case-groups": (
        sales,
        "CASE as a key",
        (
            "SELECT CASE WHEN price < 5{n} THEN 'low' WHEN price < 300 THEN 'middle' ELSE 'high' END AS band, "
            "COUNT(*), MAX(quantity) FROM sales GROUP BY band ORDER BY band"
        ),
    ),
    "months": (
        sales,
        "a date's year and month",
        (
            "SELECT EXTRACT(YEAR FROM sold) AS y, EXTRACT(MONTH FROM sold) AS m, SUM(price * quantity) "
            "FROM sales GROUP BY y, m ORDER BY y, m"
        ),
    ),
    "either": (
        sales,
        "OR across columns",
        (
            "SELECT COUNT(*), MIN(sold), MAX(price) FROM sales "
            "WHERE quantity < {n} OR (status <> 'paid' AND price > 450)"
        ),
    ),
    "skewed-groups": (
        sales,
        "20,000 skewed groups",
        "SELECT product, SUM(quantity) AS q FROM sales GROUP BY product ORDER BY q DESC, product LIMIT 10",
    ),
    "million-groups": (
        sales,
        "1M groups",
        "SELECT customer, COUNT(*), SUM(price) AS s FROM sales GROUP BY customer ORDER BY s DESC, customer LIMIT 10",
    ),
    "distinct": (sales, "COUNT DISTINCT, 1M values", "SELECT COUNT(DISTINCT customer) FROM sales"),
    "distinct-groups": (
        sales,
        "COUNT DISTINCT by group",
        "SELECT region, COUNT(DISTINCT product) FROM sales GROUP BY region ORDER BY region",
    ),
    "text-equal": (
        visits,
        "text equality",
        "SELECT COUNT(*), SUM(millis) FROM visits WHERE browser = 'Fox {n}.0'",
    ),
    "like-word": (visits, "LIKE, few values", "SELECT COUNT(*) FROM visits WHERE browser LIKE '%ium {n}%'"),
    "like-inside": (
        visits,
        "LIKE '%x%'",
        "SELECT COUNT(*), AVG(millis) FROM visits WHERE url LIKE '%/shop%'",
    ),
    "like-prefix": (visits, "LIKE 'x%'", "SELECT COUNT(*) FROM visits WHERE phrase LIKE 'ab%'"),
    "text-groups": (
        visits,
        "100,000 text groups",
        "SELECT phrase, COUNT(*) AS c FROM visits GROUP BY phrase ORDER BY c DESC, phrase LIMIT 10",
    ),
    "sparse-groups": (
        visits,
        "1M groups of 62-bit keys",
        "SELECT visitor, SUM(millis) AS s FROM visits GROUP BY visitor ORDER BY s DESC, visitor LIMIT 10",
    ),
    "top-text": (visits, "top 10 by text", "SELECT phrase, id FROM visits ORDER BY phrase, id LIMIT 10"),
    "text-bounds": (
        visits,
        "MIN and MAX of text",
        "SELECT MIN(url), MAX(browser) FROM visits WHERE millis > {n}",
    ),
}


@cache
def generated(make: Callable[[int], Table], rows: int) -> Table:
    return make(rows)


@cache
def seconds(lab: Lab, name: str) -> Figures:
    make, _, sql = QUERIES[name]
    table = generated(make, lab.scaled(ROWS))
    return lab.scan_seconds(table, lambda literals: sql.format(n=literals.randint(1, 9)))


def shape(name: str, lab: Lab) -> Result:
    make, work, _ = QUERIES[name]
    return Result(f"{make.__name__}: {work}", "s", seconds(lab, name), LEAST_RATIO)


for query in QUERIES:
    row(f"shape-{query}")(partial(shape, query))


@row("shapes-mean")
def mean(lab: Lab) -> Result:
    times = [seconds(lab, name) for name in QUERIES]
    means = {system: statistics.geometric_mean(each[system] for each in times) for system in times[0]}
    work = f"the geometric mean of those {len(times)} queries"
    if lab.options.alone:
        return Result(work, "s", means)
    best = statistics.geometric_mean(min(each["DuckDB"], each["ClickHouse"]) for each in times)
    return Result(work, "s", means, MEAN_RATIO, best, "against the faster peer on each query")
