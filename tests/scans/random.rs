//! Random tables and queries. Each column's values are drawn so as to get some encoding and width.

use rand::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Integer,
    Decimal,
    Float,
    Text,
    Date,
    Timestamp,
    Boolean,
}

type Draw = Box<dyn Fn(&mut StdRng) -> String>;

pub struct Column {
    pub name: String,
    pub sql_type: String,
    kind: Kind,
    null_share: f64,
    draw: Draw,
}

const WORDS: [&str; 10] = ["red", "green", "", "Blue", "re", "été", "a%b", "reddish green", "dered", "x_y"];

fn pick<T: Copy>(rng: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(rng).expect("a choice")
}

/// A range of some width, at either end of `low..=high` or near zero.
fn window(rng: &mut StdRng, low: i128, high: i128) -> (i128, i128) {
    let span = pick(rng, &[0, 1, 5, 40, 3000, 1 << 20, 1 << 31, 1 << 33, 1 << 62, i128::MAX]).min(high - low);
    let start = pick(rng, &[low, high - span, 0, 0, 1, -span / 2]).clamp(low, high - span);
    (start, start + span)
}

fn between(rng: &mut StdRng, (low, high): (i128, i128)) -> i128 {
    if rng.random_ratio(1, 50) { pick(rng, &[low, high]) } else { rng.random_range(low..=high) }
}

pub fn decimal(unscaled: i128, scale: usize) -> String {
    let digits = format!("{:01$}", unscaled.abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{}{whole}{}{fraction}", if unscaled < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

impl Column {
    pub fn new(rng: &mut StdRng, name: String, kind: Kind) -> Column {
        let (sql_type, draw): (String, Draw) = match kind {
            Kind::Integer => {
                let (name, bits) =
                    pick(rng, &[("BYTEINT", 7), ("SMALLINT", 15), ("INTEGER", 31), ("BIGINT", 63)]);
                let range = window(rng, -(1 << bits), (1 << bits) - 1);
                (name.into(), Box::new(move |rng| between(rng, range).to_string()))
            }
            Kind::Decimal => {
                let (precision, scale) = pick(rng, &[(4, 1), (12, 2), (18, 0), (18, 4), (22, 2), (38, 3)]);
                // Whether a sum passes 38 digits on its way must not depend on the order of the rows.
                let limit = 10i128.pow(precision.min(32)) - 1;
                let range = window(rng, -limit, limit);
                (
                    format!("DECIMAL({precision},{scale})"),
                    Box::new(move |rng| decimal(between(rng, range), scale)),
                )
            }
            Kind::Float => {
                // Binary fractions add up exactly in any order. Quarters are stored as decimals.
                let (span, special) = (pick(rng, &[3, 2000]), pick(rng, &[0, 0, 1, 1, 1000]));
                let draw = move |rng: &mut StdRng| match rng.random_ratio(special, 5000) {
                    true => pick(rng, &["NaN", "Infinity", "-0"]).into(),
                    false => (f64::from(rng.random_range(-span..=span)) / 4.0).to_string(),
                };
                (pick(rng, &["FLOAT", "FLOAT", "REAL"]).into(), Box::new(draw))
            }
            Kind::Text => {
                let (words, suffixes) = pick(
                    rng,
                    &[(1, 0), (3, 0), (10, 0), (10, 6), (10, 100), (10, 1_000_000), (5, 1_000_000)],
                );
                let draw = move |rng: &mut StdRng| match rng.random_range(0..=suffixes) {
                    0 => pick(rng, &WORDS[..words]).into(),
                    n if n % 16 == 0 => pick(rng, &WORDS[..words]).into(),
                    n => format!("{}{n}{}", pick(rng, &WORDS[..words]), WORDS[n % 4]),
                };
                ("VARCHAR(40)".into(), Box::new(draw))
            }
            Kind::Date | Kind::Timestamp => {
                let (first, last) = pick(rng, &[(2024, 2024), (1968, 1972), (1, 9999)]);
                let draw = move |rng: &mut StdRng| {
                    let [year, month, day, hour, minute] =
                        [first..=last, 1..=12, 1..=28, 0..=23, 0..=59].map(|range| rng.random_range(range));
                    let time = format!(" {hour:02}:{minute:02}:{}", pick(rng, &["00", "31.5", "59.999999"]));
                    format!("{year:04}-{month:02}-{day:02}{}", if kind == Kind::Date { "" } else { &time })
                };
                (if kind == Kind::Date { "DATE" } else { "TIMESTAMP" }.into(), Box::new(draw))
            }
            Kind::Boolean => ("BOOLEAN".into(), Box::new(|rng| pick(rng, &["t", "f"]).into())),
        };
        Column { name, sql_type, kind, null_share: pick(rng, &[0.0, 0.0, 0.0, 0.0002, 0.1, 0.9, 1.0]), draw }
    }

    /// A value as the daemon prints it.
    pub fn value(&self, rng: &mut StdRng) -> String {
        if rng.random_bool(self.null_share) { "NULL".into() } else { (self.draw)(rng) }
    }

    fn literal(&self, rng: &mut StdRng) -> String {
        format!("CAST('{}' AS {})", (self.draw)(rng), self.sql_type)
    }
}

pub fn columns(rng: &mut StdRng) -> Vec<Column> {
    use Kind::*;
    let kinds = [
        Integer, Integer, Integer, Integer, Decimal, Decimal, Float, Float, Text, Text, Date, Timestamp,
        Boolean,
    ];
    kinds.into_iter().enumerate().map(|(i, kind)| Column::new(rng, format!("c{i}"), kind)).collect()
}

pub struct Aggregate {
    pub function: &'static str,
    pub argument: String,
    pub kind: Kind,
}

impl Aggregate {
    /// Its argument. A REAL is printed with too few digits to be added up as a FLOAT.
    pub fn printable(&self) -> String {
        match (self.function, self.kind) {
            ("SUM", Kind::Float) => format!("CAST({} AS FLOAT)", self.argument),
            _ => self.argument.clone(),
        }
    }
}

/// A query's parts. `filter` is a WHERE clause or nothing.
pub enum Query {
    Top { columns: String, filter: String, order: String },
    Groups { keys: Vec<String>, aggregates: Vec<Aggregate>, filter: String },
}

/// Writes queries over a table called `t`.
pub struct Writer<'a> {
    pub rng: &'a mut StdRng,
    pub columns: &'a [Column],
}

impl<'a> Writer<'a> {
    fn column(&mut self, kinds: &[Kind]) -> &'a Column {
        let fitting = self.columns.iter().filter(|column| kinds.is_empty() || kinds.contains(&column.kind));
        fitting.choose(self.rng).expect("a column of each kind")
    }

    fn name(&mut self, kinds: &[Kind]) -> &'a str {
        &self.column(kinds).name
    }

    /// Arithmetic, which may overflow.
    fn number(&mut self, kinds: &[Kind], depth: u32) -> String {
        let Some(depth) = depth.checked_sub(1) else { return self.name(kinds).into() };
        let (a, operator) = (self.number(kinds, depth), pick(self.rng, &["+", "-", "*"]));
        let exact = !kinds.contains(&Kind::Float);
        match self.rng.random_range(0..12) {
            7 => format!("{}({a})", if exact { "ABS" } else { pick(self.rng, &["ABS", "FLOOR", "CEIL"]) }),
            8 if exact => format!("{}({a}, {})", pick(self.rng, &["LEAST", "GREATEST"]), self.name(kinds)),
            9 | 10 if exact => {
                let divisor = pick(self.rng, &["8", "1 + id % 16", "1 + id % 16", "-1 - id % 3"]);
                format!("({a} {} ({divisor}))", pick(self.rng, &["/", "/", "%"]))
            }
            0 | 1 => format!("({a} {operator} {})", self.name(kinds)),
            2 => format!("({a} {operator} {})", pick(self.rng, &[1, 2, 100, -3])),
            3 => format!("(1 {operator} {a})"),
            4 => format!("CASE WHEN {} THEN {a} ELSE {} END", self.predicate(0), self.number(kinds, depth)),
            5 => format!("CASE WHEN {} THEN {a} END", self.predicate(0)),
            6 => format!("COALESCE({a}, 7)"),
            _ => a,
        }
    }

    fn any_number(&mut self) -> (String, Kind) {
        let kinds = pick(self.rng, &[&[Kind::Integer][..], &[Kind::Integer, Kind::Decimal], &[Kind::Float]]);
        let depth = pick(self.rng, &[0, 0, 1, 1, 2]);
        (self.number(kinds, depth), kinds[0])
    }

    /// A condition that cannot fail.
    pub fn predicate(&mut self, depth: u32) -> String {
        let column = self.column(&[]);
        let (name, not) = (&column.name, pick(self.rng, &["", "", "NOT "]));
        let operator = pick(self.rng, &["=", "<>", "<", "<=", ">", ">="]);
        match self.rng.random_range(0..if depth > 0 { 12 } else { 8 }) {
            0 | 1 => format!("{name} {operator} {}", column.literal(self.rng)),
            2 => format!("{name} {not}BETWEEN {} AND {}", column.literal(self.rng), column.literal(self.rng)),
            3 => format!("{name} IS {not}NULL"),
            4 => {
                let list: Vec<_> =
                    (0..pick(self.rng, &[2, 5, 30])).map(|_| column.literal(self.rng)).collect();
                format!("{name} {not}IN ({}{})", list.join(", "), pick(self.rng, &["", "", "", ", NULL"]))
            }
            5 => {
                let patterns =
                    ["re%", "%ed", "%re%", "%e%e%", "r%1%n", "%", "r_d%", "%é", "a\\%b%", "red%red", "%dr%"];
                let pattern = match self.rng.random_bool(0.5) {
                    true => pick(self.rng, &patterns).into(),
                    false => (0..4)
                        .map(|_| pick(self.rng, &["%", "%", "_", "re", "E", "é", "d", "1"]))
                        .collect::<String>(),
                };
                let (change, like) = pick(
                    self.rng,
                    &[("", "LIKE"), ("", "LIKE"), ("", "ILIKE"), ("UPPER", "LIKE"), ("LOWER", "LIKE")],
                );
                format!("{change}({}) {not}{like} '{pattern}'", self.name(&[Kind::Text]))
            }
            6 => format!("{name} {operator} {}", self.name(&[column.kind])),
            7 => format!("{} {operator} {}", self.derived(), pick(self.rng, &[0, 1, 3, 11])),
            8 => format!("NOT ({})", self.predicate(depth - 1)),
            9 => format!("({} OR {})", self.predicate(depth - 1), self.predicate(depth - 1)),
            _ => format!("({} AND {})", self.predicate(depth - 1), self.predicate(depth - 1)),
        }
    }

    /// A small integer that is computed from one column.
    fn derived(&mut self) -> String {
        let divisor = pick(self.rng, &[1, 3, 10, 100]);
        match self.rng.random_range(0..5) {
            0 => format!("({} % {divisor})", self.name(&[Kind::Integer])),
            1 => format!("({} / {divisor})", self.name(&[Kind::Integer])),
            2 => format!("CHAR_LENGTH({})", self.name(&[Kind::Text])),
            3 => format!(
                "EXTRACT({} FROM {})",
                pick(self.rng, &["HOUR", "MINUTE"]),
                self.name(&[Kind::Timestamp])
            ),
            _ => {
                let part = pick(self.rng, &["YEAR", "MONTH", "DAY"]);
                format!("EXTRACT({part} FROM {})", self.name(&[Kind::Date, Kind::Timestamp]))
            }
        }
    }

    fn key(&mut self) -> String {
        match self.rng.random_range(0..10) {
            0 | 1 => self.derived(),
            2 => {
                format!("CASE WHEN {} THEN 'yes' WHEN {} THEN 'no' END", self.predicate(1), self.predicate(0))
            }
            3 => format!("UPPER({})", self.name(&[Kind::Text])),
            4 => format!("({})", self.predicate(1)),
            _ => self.name(&[]).into(),
        }
    }

    fn aggregate(&mut self) -> Aggregate {
        let (column, extreme) = (self.column(&[]), pick(self.rng, &["MIN", "MAX"]));
        let (function, (argument, kind)) = match self.rng.random_range(0..8) {
            0 => ("COUNT", ("1".into(), Kind::Integer)),
            1 => ("COUNT", (column.name.clone(), column.kind)),
            2 | 3 => (extreme, (column.name.clone(), column.kind)),
            4 => (extreme, self.any_number()),
            _ => ("SUM", self.any_number()),
        };
        Aggregate { function, argument, kind }
    }

    pub fn query(&mut self) -> Query {
        let filter =
            if self.rng.random_bool(0.7) { format!("WHERE {}", self.predicate(2)) } else { String::new() };
        if self.rng.random_ratio(1, 6) {
            let (key, count) = (self.key(), pick(self.rng, &[1, 10, 500]));
            let direction = pick(self.rng, &["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]);
            let order = format!("ORDER BY {key} {direction}, id LIMIT {count}");
            return Query::Top { columns: format!("id, {}", self.name(&[])), filter, order };
        }
        let keys = (0..pick(self.rng, &[0, 0, 1, 1, 1, 2, 3])).map(|_| self.key()).collect();
        let aggregates = (0..pick(self.rng, &[1, 2, 3])).map(|_| self.aggregate()).collect();
        Query::Groups { keys, aggregates, filter }
    }
}
