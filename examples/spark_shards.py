"""Spark writes one table to several ampdb daemons, and reads it back in parallel.

Usage: JDBC_JAR=postgresql.jar python spark_shards.py URL URL URL
"""

import os
import sys
from functools import reduce
from urllib.parse import urlsplit

from pyspark.sql import DataFrame, SparkSession, functions

ROWS = 100_000
BUCKETS = 65_536
READERS_PER_DAEMON = 4


def jdbc(url: str) -> tuple[str, dict[str, str]]:
    """The JDBC form of an ampdb URL, and its connection properties."""
    parts = urlsplit(url)
    properties = {
        "user": parts.username or "dbc",
        "password": parts.password or "",
        "driver": "org.postgresql.Driver",
        "fetchsize": "10000",
    }
    return f"jdbc:postgresql://{parts.hostname}:{parts.port}{parts.path}", properties


def write(orders: DataFrame, urls: list[str]) -> None:
    """Each key goes to one daemon, where the first column becomes the primary index."""
    shard = functions.pmod(functions.xxhash64("id"), len(urls))
    for number, url in enumerate(urls):
        address, properties = jdbc(url)
        orders.where(shard == number).write.jdbc(address, "orders", None, properties)


def read(spark: SparkSession, url: str) -> DataFrame:
    """One Spark partition for each range of hash buckets."""
    step = BUCKETS // READERS_PER_DAEMON
    ranges = [
        f"HASHBUCKET(HASHROW(id)) BETWEEN {first} AND {first + step - 1}" for first in range(0, BUCKETS, step)
    ]
    address, properties = jdbc(url)
    return spark.read.jdbc(address, "orders", predicates=ranges, properties=properties)


def main(urls: list[str]) -> None:
    spark = (
        SparkSession.builder.master("local[2]")
        .config("spark.driver.extraClassPath", os.environ["JDBC_JAR"])
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .getOrCreate()
    )
    orders = spark.range(ROWS).selectExpr("id", "id % 100 AS shop", "id / 4 AS total")
    write(orders, urls)

    shards = [read(spark, url) for url in urls]
    counts = [shard.count() for shard in shards]
    assert sum(counts) == ROWS and min(counts) > 0, counts
    found = reduce(DataFrame.union, shards).where("shop < 10")
    assert found.rdd.getNumPartitions() == READERS_PER_DAEMON * len(urls)
    assert sorted(found.collect()) == sorted(orders.where("shop < 10").collect())
    found.explain()
    print(f"rows on each daemon: {counts}")


if __name__ == "__main__":
    main(sys.argv[1:])
