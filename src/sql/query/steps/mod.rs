//! The steps that the AMPs carry out, and where each step's rows are.

mod describe;
mod explain;
mod geography;
mod join_order;
mod planner;
mod row_order;
mod scans;
mod statistics;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use ampdb_rows::Table;
use datafusion::{
    common::{Column, DFSchema, DFSchemaRef, JoinType, tree_node::TreeNode},
    logical_expr::{Expr, LogicalPlan, SortExpr},
};

pub use self::statistics::forget_statistics;
pub(super) use self::{
    describe::describe,
    explain::explain,
    scans::only_key,
    statistics::{Statistics, sizes},
};
use super::{
    error::Result,
    logical::{Origin, Preparation, hashed_column},
    run::{Aggregation, Run},
};

pub(super) struct Program {
    pub preparations: Vec<Preparation<Arc<Step>>>,
    pub result: Arc<Step>,
    /// What it was planned for.
    amps: usize,
    sizes: Vec<u64>,
}

impl Program {
    pub fn new(
        preparations: &[Preparation<LogicalPlan>],
        result: &LogicalPlan,
        run: &Run,
        statistics: Statistics,
    ) -> Result<Self> {
        let mut planner = planner::Planner::new(run, &statistics);
        let preparations =
            preparations.iter().map(|preparation| planner.preparation(preparation)).collect::<Result<_>>()?;
        let result = Arc::new(planner.in_order(result)?);
        Ok(Self { preparations, result, amps: run.amps.len(), sizes: statistics.sizes })
    }

    pub fn suits(&self, run: &Run, sizes: &[u64]) -> bool {
        self.amps == run.amps.len()
            && self.sizes.iter().zip(sizes).all(|(&then, &now)| statistics::alike(then, now))
    }
}

pub(super) fn has_join(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_)))).unwrap_or(true)
}

pub(super) struct Step {
    /// Unique in its program. It also names the step's streams between AMPs.
    pub number: usize,
    pub action: Action,
    pub inputs: Vec<Step>,
    /// Every field is nullable.
    pub schema: DFSchemaRef,
    pub place: Place,
    /// The estimate, for all AMPs together.
    pub rows: f64,
    pub domains: HashMap<Column, Domain>,
    /// As its first run compiled it, if it has no placeholder.
    pub aggregation: OnceLock<Arc<Aggregation>>,
}

/// What is known of the values that a column draws from, before any filter.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub distinct: f64,
    pub table_rows: f64,
}

#[derive(Clone, PartialEq)]
pub(super) enum Place {
    /// All on the one AMP that the query calls home.
    Home,
    /// By the row hash of a key. Each part of the key is listed with the columns that equal it.
    Hashed(Vec<Vec<Column>>),
    /// Every AMP has every row.
    Duplicated,
    Scattered,
}

pub(super) enum Action {
    Scan(Box<Scan>),
    /// Some columns of a spool, a series or a virtual table.
    Read {
        origin: Origin,
        columns: Vec<usize>,
    },
    Values(Vec<Vec<Expr>>),
    Filter(Vec<Expr>),
    Project(Vec<Expr>),
    Aggregate {
        keys: Vec<Expr>,
        calls: Vec<Expr>,
        phase: Phase,
    },
    /// Each AMP sorts its own rows, and needs only as many as `top` takes or skips.
    Sort {
        keys: Vec<SortExpr>,
        top: Option<Bounds>,
    },
    Limit(Bounds),
    /// Over sorted rows. With `across`, each AMP goes on from the totals of those before it.
    Window {
        calls: Vec<Expr>,
        across: bool,
    },
    Join(Box<Join>),
    Exchange(Route),
    Union,
}

#[derive(Clone)]
pub(super) struct Bounds {
    pub skip: Option<Expr>,
    pub fetch: Option<Expr>,
    /// Whether the skipped rows are kept, for a later step to skip.
    pub partial: bool,
}

pub(super) struct Scan {
    pub table: Arc<Table>,
    /// Positions in the table of the columns that are read, and their names.
    pub columns: Vec<usize>,
    pub schema: DFSchemaRef,
    pub filters: Vec<Expr>,
    /// The values of the whole primary index, if the filters give them.
    pub key: Option<Vec<Expr>>,
    /// Keys that joins further on will look for, each with a position in `columns`.
    pub key_filters: Vec<(usize, KeyLink)>,
    /// The first key of a sort further on that keeps only its top rows.
    pub top: Option<(SortExpr, Bounds)>,
    /// Rows come in the order of this many leading bits of their row hash.
    pub slice_bits: u32,
}

impl Scan {
    /// The positions in `columns` of those that the scan's step gives.
    pub fn positions_of(&self, outputs: &DFSchema) -> Result<Vec<usize>> {
        outputs.columns().iter().map(|name| Ok(self.schema.index_of_column(name)?)).collect()
    }
}

/// Carries a join's keys to a scan of its other side.
#[derive(Clone, Copy)]
pub(super) struct KeyLink {
    pub number: usize,
    /// Whether a scan needs the keys of every AMP, or only its own AMP's.
    pub from_all: bool,
    /// How many distinct values the scan is estimated to meet.
    pub distinct: usize,
}

impl KeyLink {
    /// More keys than this would filter too little, or make a filter too large for the processor's cache.
    pub fn most_keys(self) -> usize {
        (self.distinct * 2).clamp(10_000, 2_000_000)
    }
}

pub(super) enum Phase {
    Whole,
    /// Its rows have the keys, as the step's schema says, and then the calls' states.
    Partial,
    /// Merges states. The keys and calls are the partial step's, over this schema.
    Final(DFSchemaRef),
}

pub(super) enum Route {
    Hash(Vec<Expr>),
    Duplicate,
    Home,
    /// To the home AMP, from inputs that are sorted by these keys.
    Merge(Vec<SortExpr>),
    /// So that each AMP's keys come before the next one's. The keys' samples use the second number.
    Range(Vec<SortExpr>, usize),
}

pub(super) struct Join {
    /// Inner, Left, Full, LeftSemi, LeftAnti or LeftMark.
    pub kind: JoinType,
    pub keys: Vec<JoinKey>,
    pub residual: Vec<Expr>,
    /// The input, 0 or 1, that is put in a hash table.
    pub build: usize,
    /// Each with a position in `keys`.
    pub key_links: Vec<(usize, KeyLink)>,
    pub merge: Option<Merge>,
}

/// Both sides come in the order of the leading `bits` of their row hash, and are joined a slice at a time.
pub(super) struct Merge {
    /// The positions in `keys` of the primary index's parts.
    pub key: Vec<usize>,
    pub bits: u32,
}

pub(super) struct JoinKey {
    pub sides: [Expr; 2],
    pub nulls_match: bool,
}

impl Step {
    fn domain(&self, expr: &Expr) -> Domain {
        let known = hashed_column(expr).and_then(|column| self.domains.get(column));
        known.copied().unwrap_or(Domain { distinct: self.rows.max(1.0), table_rows: self.rows.max(1.0) })
    }

    /// If rows with equal `keys` are on one AMP because of their hash: which keys make up that hash.
    fn hashed_by<'e>(&self, keys: impl Iterator<Item = &'e Expr> + Clone) -> Option<Vec<usize>> {
        let Place::Hashed(parts) = &self.place else { return None };
        let find = |part: &Vec<Column>| {
            keys.clone().position(|key| hashed_column(key).is_some_and(|column| part.contains(column)))
        };
        parts.iter().map(find).collect()
    }

    /// Whether rows with equal `keys` are on one AMP.
    fn is_grouped_by(&self, keys: &[Expr]) -> bool {
        self.place == Place::Home || self.hashed_by(keys.iter()).is_some()
    }
}
