//! The steps in English.

use std::collections::HashMap;

use datafusion::{
    common::{Column, JoinType},
    logical_expr::{BinaryExpr, Expr, Operator},
};

use super::{
    Action, Bounds, Join, Phase, Place, Program, Route, Scan, Step,
    describe::{describe, list, order},
};
use crate::query::{
    compile::Bindings,
    functions::Native,
    logical::{Origin, Purpose, value_name},
    run::{Measurements, window_call},
};

/// One numbered step. The smaller actions that follow it on the same AMPs are told as its clauses.
struct Paragraph<'p> {
    opening: String,
    clauses: Vec<String>,
    /// The last action told, whose rows are the spool's.
    last: &'p Step,
}

struct Teller<'p> {
    bindings: &'p Bindings,
    measurements: &'p Measurements,
    paragraphs: Vec<String>,
    spools: usize,
    /// The spool that each preparation fills.
    prepared: HashMap<usize, usize>,
    amps: usize,
}

pub fn explain(program: &Program, bindings: &Bindings, measurements: &Measurements) -> Vec<String> {
    let mut teller = Teller {
        bindings,
        measurements,
        paragraphs: Vec::new(),
        spools: 1,
        prepared: HashMap::new(),
        amps: program.amps,
    };
    for preparation in &program.preparations {
        let spool = teller.spool(&preparation.plan);
        teller.prepared.insert(preparation.number, spool);
        let ending = match &preparation.purpose {
            Purpose::Value => format!(" Its value is \"{}\" below.", value_name(preparation.number)),
            Purpose::Spool => " It is kept for the steps below.".into(),
            Purpose::Recursion(next) => {
                teller.spool(next);
                format!(
                    " Its rows are added to Spool {spool}, and the steps since that was filled are repeated until they find no row."
                )
            }
        };
        teller.paragraphs.last_mut().expect("just told").push_str(&ending);
    }
    let last = teller.tell(&program.result);
    teller.finish(last, 1);
    teller.paragraphs
}

fn count(rows: f64) -> String {
    let digits = format!("{:.0}", rows.max(0.0));
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {}", groups.join(","), if digits == "1" { "row" } else { "rows" })
}

fn bounds(bounds: &Bounds) -> String {
    let fetch = bounds.fetch.as_ref().map_or("all".into(), |fetch| format!("the first {}", describe(fetch)));
    match &bounds.skip {
        Some(skip) if bounds.partial => format!("keeping {fetch} rows and {} more", describe(skip)),
        Some(skip) => format!("keeping {fetch} rows after {}", describe(skip)),
        None => format!("keeping {fetch} rows"),
    }
}

/// Whether `test` compares the bucket of the primary index with a constant, which the scan turns into a range.
fn bounds_buckets(scan: &Scan, test: &Expr) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let Expr::BinaryExpr(BinaryExpr { left, op: Eq | Gt | GtEq | Lt | LtEq, right }) = test else {
        return false;
    };
    let hashed =
        Native::arguments_of("hashbucket", left).and_then(|hash| Native::arguments_of("hashrow", &hash[0]));
    let key: Vec<_> =
        scan.table.primary_index.iter().map(|&at| Some(scan.table.columns[at].name.as_str())).collect();
    let is_key = |values: &[Expr]| {
        values.iter().map(|value| value.try_as_col().map(Column::name)).collect::<Vec<_>>() == key
    };
    !right.any_column_refs() && hashed.is_some_and(is_key)
}

/// How many of the table's partitions the scan reads, if it leaves any out.
fn partitions(scan: &Scan, bindings: &Bindings) -> Option<String> {
    let partitioning = scan.table.partitioning.as_ref()?;
    let is_ranged = |&stored: &usize| {
        scan.table.columns.get(stored).is_some_and(|column| column.id == partitioning.column)
    };
    // A test that needs a subquery's value is known only later.
    let filters: Vec<_> =
        scan.filters.iter().filter_map(|test| bindings.compile(test, &scan.schema).ok()).collect();
    let range =
        crate::scan::column_range(scan.schema.inner(), &filters, scan.columns.iter().position(is_ranged)?)?;
    let [first, last] = [range.start(), range.end()].map(|&end| partitioning.partition_of(end));
    let (read, all) = (if range.is_empty() { 0 } else { last + 1 - first }, partitioning.starts.len() + 1);
    (read < all).then(|| format!("a scan of {read} partition{}", if read == 1 { "" } else { "s" }))
}

fn access(scan: &Scan, bindings: &Bindings) -> String {
    let way = match &scan.key {
        Some(key) => {
            let parts = scan
                .table
                .primary_index
                .iter()
                .zip(key)
                .map(|(&at, value)| format!("{} = {}", scan.table.columns[at].name, describe(value)));
            let unique = if scan.table.unique { "unique " } else { "" };
            format!("the {unique}primary index \"{}\"", parts.collect::<Vec<_>>().join(", "))
        }
        None if scan.filters.iter().any(|test| bounds_buckets(scan, test)) => {
            "a scan of a range of hash buckets".into()
        }
        None => partitions(scan, bindings).unwrap_or("an all-rows scan".into()),
    };
    let mut text = match scan.filters.len() > scan.key.as_ref().map_or(0, Vec::len) {
        true => format!(
            "{} by way of {way} with a condition of (\"{}\")",
            scan.table.name,
            list(&scan.filters, " AND ")
        ),
        false => format!("{} by way of {way} with no residual conditions", scan.table.name),
    };
    let mut keyed: Vec<_> =
        scan.key_filters.iter().map(|(at, _)| scan.schema.field(*at).name().as_str()).collect();
    keyed.sort_unstable();
    keyed.dedup();
    if !keyed.is_empty() {
        text += &format!(", skipping rows whose {} a later join will not find", keyed.join(" or "));
    }
    text
}

fn joining(join: &Join, spools: &[usize]) -> String {
    let kind = match join.kind {
        JoinType::Inner => "",
        JoinType::Left => "left outer ",
        JoinType::Full => "full outer ",
        JoinType::LeftSemi => "inclusion ",
        JoinType::LeftAnti => "exclusion ",
        _ => "marking ",
    };
    let keys =
        join.keys.iter().map(|key| format!("{} = {}", describe(&key.sides[0]), describe(&key.sides[1])));
    let conditions: Vec<_> =
        keys.chain((!join.residual.is_empty()).then(|| list(&join.residual, " AND "))).collect();
    let condition = if conditions.is_empty() {
        "no join condition".into()
    } else {
        format!("a join condition of (\"{}\")", conditions.join(" AND "))
    };
    let held = spools[join.build];
    let method = match &join.merge {
        Some(merge) => format!(
            "merge join that reads both in row hash order and holds 1/{} of Spool {held} at a time",
            1 << merge.bits
        ),
        None if join.keys.is_empty() => format!("product join that holds Spool {held}"),
        None => format!("hash join that holds Spool {held}"),
    };
    format!("Spool {} and Spool {} by way of the {kind}{method}, with {condition}", spools[0], spools[1])
}

fn summing(keys: &[Expr], calls: &[Expr]) -> String {
    match (keys, calls) {
        (_, []) => format!("eliminating duplicates of ({})", list(keys, ", ")),
        ([], _) => format!("computing {}", list(calls, ", ")),
        _ => format!("computing {} grouped by ({})", list(calls, ", "), list(keys, ", ")),
    }
}

impl<'p> Teller<'p> {
    /// Tells `step` to its end, and returns the number of the spool that it fills.
    fn spool(&mut self, step: &'p Step) -> usize {
        let paragraph = self.tell(step);
        self.spools += 1;
        self.finish(paragraph, self.spools);
        self.spools
    }

    fn finish(&mut self, paragraph: Paragraph, spool: usize) {
        let Paragraph { opening, clauses, last } = paragraph;
        let destination = match &last.action {
            Action::Exchange(Route::Hash(keys)) => {
                format!("is redistributed by hash of ({}) to all AMPs", list(keys, ", "))
            }
            Action::Exchange(Route::Duplicate) => "is duplicated on all AMPs".into(),
            Action::Exchange(Route::Home) => "is gathered on one AMP".into(),
            Action::Exchange(Route::Merge(_)) => "is merged in order over the BYNET on one AMP".into(),
            Action::Exchange(Route::Range(keys, _)) => {
                format!("is redistributed by ranges of ({}) to all AMPs", order(keys))
            }
            _ if self.is_single(last) => "is built locally on that AMP".into(),
            _ => "is built locally on the AMPs".into(),
        };
        let clauses: String = clauses.iter().map(|clause| format!(", {clause}")).collect();
        let mut text = format!(
            "{opening}{clauses}, into Spool {spool}, which {destination}. Its size is estimated to be {}.",
            count(last.rows)
        );
        if let Some(amps) = self.measurements.get(&last.number) {
            let each = amps.iter().map(|(amp, (rows, time))| {
                format!("AMP {amp} had {} after {:.1} ms", count(*rows as f64), time.as_secs_f64() * 1e3)
            });
            text += &format!(" In fact {}.", each.collect::<Vec<_>>().join("; "));
        }
        self.paragraphs.push(text);
    }

    fn is_single(&self, step: &Step) -> bool {
        match &step.action {
            Action::Scan(scan) => scan.key.is_some(),
            _ if self.amps == 1 && ampdb_bynet::amps() == 1 => {
                step.inputs.iter().all(|input| self.is_single(input))
            }
            _ => step.place == Place::Home,
        }
    }

    fn tell(&mut self, step: &'p Step) -> Paragraph<'p> {
        let scope = if self.is_single(step) { "a single-AMP" } else { "an all-AMPs" };
        let open = |kind: &str, from: String| Paragraph {
            opening: format!("We do {scope} {kind} step from {from}"),
            clauses: Vec::new(),
            last: step,
        };
        let clause = match &step.action {
            Action::Scan(scan) => return open("RETRIEVE", access(scan, self.bindings)),
            Action::Values(rows) => {
                return open("RETRIEVE", format!("{} of constants", count(rows.len() as f64)));
            }
            Action::Read { origin, .. } => {
                let from = match origin {
                    Origin::Spool(number) | Origin::AllRounds(number) => {
                        format!("Spool {}", self.prepared[number])
                    }
                    Origin::LastRound(number) => {
                        format!("the newest rows of Spool {}", self.prepared[number])
                    }
                    Origin::Virtual { name, .. } => name.to_string(),
                    _ => "a series of numbers".into(),
                };
                return open("RETRIEVE", from);
            }
            Action::Join(join) => {
                let mut spools = [0; 2];
                for side in [join.build, 1 - join.build] {
                    spools[side] = self.spool(&step.inputs[side]);
                }
                return open("JOIN", joining(join, &spools));
            }
            Action::Union => {
                let spools: Vec<_> =
                    step.inputs.iter().map(|input| format!("Spool {}", self.spool(input))).collect();
                return open("RETRIEVE", spools.join(" and "));
            }
            Action::Project(_) | Action::Exchange(_) => None,
            Action::Filter(tests) => Some(format!("keeping rows with (\"{}\")", list(tests, " AND "))),
            Action::Limit(limit) => Some(bounds(limit)),
            Action::Sort { keys, top: None } => Some(format!("sorting by ({})", order(keys))),
            Action::Sort { keys, top: Some(top) } => {
                Some(format!("sorting by ({}) and {}", order(keys), bounds(top)))
            }
            Action::Aggregate { phase: Phase::Final(_), .. } => Some("combining the partial results".into()),
            Action::Aggregate { keys, calls, .. } => Some(summing(keys, calls)),
            Action::Window { calls, across } => {
                let partition = &window_call(&calls[0]).params.partition_by;
                let within = if partition.is_empty() {
                    String::new()
                } else {
                    format!(" for each ({})", list(partition, ", "))
                };
                Some(format!(
                    "computing {}{within}{}",
                    list(calls, ", "),
                    if *across { ", for which the AMPs exchange only their totals" } else { "" }
                ))
            }
        };
        let mut paragraph = self.tell(&step.inputs[0]);
        if matches!(paragraph.last.action, Action::Exchange(_)) {
            let kind = match step.action {
                Action::Project(_) => return paragraph,
                Action::Aggregate { .. } => "SUM",
                Action::Window { .. } => "STAT FUNCTION",
                Action::Sort { .. } => "SORT",
                _ => "RETRIEVE",
            };
            self.spools += 1;
            self.finish(paragraph, self.spools);
            paragraph = open(kind, format!("Spool {}", self.spools));
        }
        paragraph.clauses.extend(clause);
        Paragraph { last: step, ..paragraph }
    }
}
