//! TPC-H, with its data, query templates and answers from the `tpchgen` crate.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use tpchgen::q_and_a::{answers_sf1, queries};
use tpchgen::{csv, generators};

use super::answers::Answer;
use super::{Operation, Statements, Workload};

/// Stands in an answer for a value that is not known.
pub const ANY: &str = "*";
const CHUNK_BYTES: usize = 1 << 20;

/// Each table's name and what goes between the parentheses of its CREATE TABLE.
pub const TABLES: [(&str, &str); 8] = [
    ("region", "r_regionkey INTEGER, r_name VARCHAR(25), r_comment VARCHAR(152), PRIMARY KEY (r_regionkey)"),
    (
        "nation",
        "n_nationkey INTEGER, n_name VARCHAR(25), n_regionkey INTEGER, n_comment VARCHAR(152), \
         PRIMARY KEY (n_nationkey)",
    ),
    (
        "supplier",
        "s_suppkey INTEGER, s_name VARCHAR(25), s_address VARCHAR(40), s_nationkey INTEGER, \
         s_phone VARCHAR(15), s_acctbal DECIMAL(15,2), s_comment VARCHAR(101), PRIMARY KEY (s_suppkey)",
    ),
    (
        "customer",
        "c_custkey INTEGER, c_name VARCHAR(25), c_address VARCHAR(40), c_nationkey INTEGER, \
         c_phone VARCHAR(15), c_acctbal DECIMAL(15,2), c_mktsegment VARCHAR(10), c_comment VARCHAR(117), \
         PRIMARY KEY (c_custkey)",
    ),
    (
        "part",
        "p_partkey INTEGER, p_name VARCHAR(55), p_mfgr VARCHAR(25), p_brand VARCHAR(10), p_type VARCHAR(25), \
         p_size INTEGER, p_container VARCHAR(10), p_retailprice DECIMAL(15,2), p_comment VARCHAR(23), \
         PRIMARY KEY (p_partkey)",
    ),
    (
        "partsupp",
        "ps_partkey INTEGER, ps_suppkey INTEGER, ps_availqty INTEGER, ps_supplycost DECIMAL(15,2), \
         ps_comment VARCHAR(199), PRIMARY KEY (ps_partkey, ps_suppkey)",
    ),
    (
        "orders",
        "o_orderkey BIGINT, o_custkey INTEGER, o_orderstatus VARCHAR(1), o_totalprice DECIMAL(15,2), \
         o_orderdate DATE, o_orderpriority VARCHAR(15), o_clerk VARCHAR(15), o_shippriority INTEGER, \
         o_comment VARCHAR(79), PRIMARY KEY (o_orderkey)",
    ),
    (
        "lineitem",
        "l_orderkey BIGINT, l_partkey INTEGER, l_suppkey INTEGER, l_linenumber INTEGER, \
         l_quantity DECIMAL(15,2), l_extendedprice DECIMAL(15,2), l_discount DECIMAL(15,2), \
         l_tax DECIMAL(15,2), l_returnflag VARCHAR(1), l_linestatus VARCHAR(1), l_shipdate DATE, \
         l_commitdate DATE, l_receiptdate DATE, l_shipinstruct VARCHAR(25), l_shipmode VARCHAR(10), \
         l_comment VARCHAR(44), PRIMARY KEY (l_orderkey, l_linenumber)",
    ),
];

/// The specification's validation parameters, and its limit on each result's rows.
const PARAMETERS: [(&str, Option<u32>); 22] = [
    ("90", None),
    ("15|BRASS|EUROPE", Some(100)),
    ("BUILDING|1995-03-15", Some(10)),
    ("1993-07-01", None),
    ("ASIA|1994-01-01", None),
    ("1994-01-01|0.06|24", None),
    ("FRANCE|GERMANY", None),
    ("BRAZIL|AMERICA|ECONOMY ANODIZED STEEL", None),
    ("green", None),
    ("1993-10-01", Some(20)),
    ("GERMANY|FRACTION", None),
    ("MAIL|SHIP|1994-01-01", None),
    ("special|requests", None),
    ("1995-09-01", None),
    ("1996-01-01", None),
    ("Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9", None),
    ("Brand#23|MED BOX", None),
    ("300", Some(100)),
    ("Brand#12|Brand#23|Brand#34|1|10|20", None),
    ("forest|1994-01-01|CANADA", None),
    ("SAUDI ARABIA", Some(100)),
    ("13|31|23|29|30|18|17", None),
];

fn query(number: i32, scale: f64) -> String {
    let (parameters, limit) = PARAMETERS[number as usize - 1];
    let template = queries::query(number).expect("there are 22 queries");
    let mut sql = template.split_whitespace().collect::<Vec<_>>().join(" ").replace("day (3)", "day");
    // From the last, so that :1 does not take the start of :10.
    for (index, value) in parameters.split('|').collect::<Vec<_>>().iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    sql = sql.replace("FRACTION", &format!("{:.10}", 0.0001 / scale));
    // Q15 as one statement, in the form that the specification also allows.
    if let [view, select, ..] = sql.split(';').collect::<Vec<_>>()[..]
        && let Some((name, body)) = view.strip_prefix("create view ").and_then(|view| view.split_once(" as "))
    {
        sql = format!("with {name} as ({body}){select}").replace(":s", "");
    }
    let sql = sql.trim_end_matches(';');
    limit.map_or(sql.to_owned(), |rows| format!("{sql} limit {rows}"))
}

/// The reference answer at scale 1.
pub fn answer(number: i32) -> Vec<Vec<&'static str>> {
    // The published 348406.02 was worked out in floating point. This is 2438842.38 / 7.
    if number == 17 {
        return vec![vec!["348406.05"]];
    }
    let table = answers_sf1::answer(number).expect("there are 22 answers");
    let lines = table.trim().lines().skip(1);
    let mut rows: Vec<Vec<_>> = lines.map(|line| line.split('|').map(str::trim).collect()).collect();
    // The crate's part keys for Q11 have lost their last two digits, so only the sums can be compared.
    if number == 11 {
        rows.iter_mut().for_each(|row| row[0] = ANY);
    }
    rows
}

pub fn workload(scale: f64) -> Workload {
    let operation = |number| {
        // Q8 and Q9 also use `nation` as a column's name, where the longer one does as well.
        let mut sql = String::new();
        for piece in query(number, scale).split_inclusive([' ', ',']) {
            let word = piece.trim_end_matches([' ', ',']);
            let is_table = TABLES.iter().any(|(name, _)| *name == word);
            sql += &if is_table { piece.replace(word, &format!("{{{word}}}")) } else { piece.to_owned() };
        }
        let answer = (scale == 1.0).then_some(Answer::Tpch(number));
        Operation { name: format!("Q{number}"), sql: Statements::One(sql), answer, ..Operation::default() }
    };
    let checked = if scale == 1.0 { "" } else { "; answers are checked only at scale 1" };
    Workload {
        name: "tpch".into(),
        about: format!("The 22 TPC-H queries in turn, at scale {scale}{checked}"),
        connections: Some(1),
        seconds: Some(30),
        in_turn: true,
        needs_tpch: true,
        operations: (1..=22).map(operation).collect(),
        ..Workload::default()
    }
}

/// Passes a table's rows to `sink` as CSV with a header.
pub fn generate(table: &str, scale: f64, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    macro_rules! rows {
        ($generator:ident, $csv:ident) => {{
            let generator = generators::$generator::new(scale, 1, 1);
            write_rows(csv::$csv::header(), generator.iter().map(csv::$csv::new), sink)
        }};
    }
    match table {
        "region" => rows!(RegionGenerator, RegionCsv),
        "nation" => rows!(NationGenerator, NationCsv),
        "supplier" => rows!(SupplierGenerator, SupplierCsv),
        "customer" => rows!(CustomerGenerator, CustomerCsv),
        "part" => rows!(PartGenerator, PartCsv),
        "partsupp" => rows!(PartSuppGenerator, PartSuppCsv),
        "orders" => rows!(OrderGenerator, OrderCsv),
        _ => rows!(LineItemGenerator, LineItemCsv),
    }
}

fn write_rows(
    header: &str,
    rows: impl Iterator<Item = impl Display>,
    sink: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut chunk = format!("{header}\n").into_bytes();
    for row in rows {
        writeln!(chunk, "{row}")?;
        if chunk.len() >= CHUNK_BYTES {
            sink(&chunk)?;
            chunk.clear();
        }
    }
    sink(&chunk)
}

/// Writes each table as CSV, and `tpch.json` with the definitions, queries and answers.
pub fn write_files(directory: &Path, scale: f64) -> Result<()> {
    fs::create_dir_all(directory).with_context(|| format!("cannot make {}", directory.display()))?;
    for (name, _) in TABLES {
        let path = directory.join(format!("{name}.csv"));
        let mut file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        generate(name, scale, &mut |chunk| Ok(file.write_all(chunk)?))?;
    }
    let index = serde_json::json!({
        "tables": TABLES.into_iter().collect::<std::collections::BTreeMap<_, _>>(),
        "queries": (1..=22).map(|number| query(number, scale)).collect::<Vec<_>>(),
        "answers": (scale == 1.0).then(|| (1..=22).map(answer).collect::<Vec<_>>()),
    });
    Ok(fs::write(directory.join("tpch.json"), index.to_string())?)
}
