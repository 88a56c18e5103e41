//! Joins on the primary index of both sides, which can follow the Row ID order that the rows are stored in.

use datafusion::{
    common::{Column, JoinType},
    logical_expr::Expr,
};

use super::{Action, JoinKey, Merge, Step};
use crate::query::logical::hashed_column;

/// The rows to hold at a time: few enough for the processor's cache, yet several pages of each run.
const SLICE_ROWS: f64 = 65_536.0;
const MOST_BITS: u32 = 16;

/// Which part of the primary index `column` is, and how many parts that has, if `step` can keep Row ID order.
fn part_of(step: &Step, column: &Column) -> Option<(usize, usize)> {
    match &step.action {
        Action::Scan(scan) => {
            let (stored, key) =
                (scan.columns[scan.schema.maybe_index_of_column(column)?], &scan.table.primary_index);
            Some((key.iter().position(|&part| part == stored)?, key.len()))
        }
        Action::Filter(_) => part_of(&step.inputs[0], column),
        Action::Project(exprs) => {
            part_of(&step.inputs[0], hashed_column(&exprs[step.schema.maybe_index_of_column(column)?])?)
        }
        Action::Join(join) if join.merge.is_some() => {
            let side = usize::from(!step.inputs[0].schema.has_column(column));
            let never_padded = join.kind == JoinType::Inner || (side == 0 && join.kind != JoinType::Full);
            part_of(&step.inputs[side], column).filter(|_| never_padded)
        }
        _ => None,
    }
}

fn slice_scans(step: &mut Step, bits: u32) {
    match &mut step.action {
        Action::Scan(scan) => scan.slice_bits = scan.slice_bits.max(bits),
        Action::Join(join) => join.merge.iter_mut().for_each(|merge| merge.bits = merge.bits.max(bits)),
        _ => {}
    }
    step.inputs.iter_mut().for_each(|input| slice_scans(input, bits));
}

/// Has both sides come in Row ID order, if they can and the smaller one is too large to hold at once.
pub(super) fn merge(sides: &mut [Step; 2], keys: &[JoinKey], amps: usize) -> Option<Merge> {
    let slices = sides[0].rows.min(sides[1].rows) / SLICE_ROWS;
    if slices < 2.0 * amps as f64 {
        return None;
    }
    let part = |side: usize, key: &Expr| part_of(&sides[side], hashed_column(key)?);
    let parts: Vec<_> = keys
        .iter()
        .map(|key| part(0, &key.sides[0]).filter(|&left| Some(left) == part(1, &key.sides[1])))
        .collect();
    let (_, count) = *parts.iter().flatten().next()?;
    let key = (0..count).map(|part| parts.iter().position(|&found| found == Some((part, count))));
    let merge = Merge { key: key.collect::<Option<_>>()?, bits: (slices as u64).ilog2().min(MOST_BITS) };
    sides.iter_mut().for_each(|side| slice_scans(side, merge.bits));
    Some(merge)
}
