//! Where a join happens: where the rows already are, where their hash sends them, or on copies of one side.

use datafusion::{
    common::{DFSchema, JoinType},
    logical_expr::{self, Expr, ExprSchemable},
};

use super::{
    Action, Join, JoinKey, KeyLink, Place, Route, Step,
    join_order::{conditions_of, estimate, split_keys},
    planner::{Planner, Wanted, columns_of, schema_of},
    row_order,
    scans::integer_column,
};
use crate::query::{error::Result, logical::hashed_column, run::has_small_keys};

/// The cost of hashing a row and sending it elsewhere, where putting it in a hash table costs 1.
const REDISTRIBUTION: f64 = 1.0;

impl Planner<'_> {
    pub fn outer_join(&mut self, node: &logical_expr::Join, wanted: &Wanted) -> Result<Step> {
        let conditions = conditions_of(node);
        let all = wanted | &columns_of(&conditions);
        let (left, right) = (self.plan(&node.left, &all)?, self.plan(&node.right, &all)?);
        match node.join_type {
            JoinType::Right => self.join([right, left], JoinType::Left, &conditions, wanted, None),
            kind => self.join(
                [left, right],
                kind,
                &conditions,
                wanted,
                (kind == JoinType::LeftMark).then_some(node.schema.as_ref()),
            ),
        }
    }

    /// `marked` is a mark join's logical schema, which ends with the mark.
    pub fn join(
        &mut self,
        sides: [Step; 2],
        kind: JoinType,
        conditions: &[Expr],
        wanted: &Wanted,
        marked: Option<&DFSchema>,
    ) -> Result<Step> {
        let (keys, residual) = split_keys(sides.each_ref(), conditions);
        let rows = estimate(sides.each_ref(), kind, &keys, !residual.is_empty());
        let mut routes = self.routes(&sides, kind, &keys).into_iter();
        let mut sides = sides.map(|side| match routes.next().flatten() {
            Some(route) => self.exchange(side, route),
            None => side,
        });
        let merge = row_order::merge(&mut sides, &keys, self.amps);
        let copies =
            |side: &Step| side.rows * if side.place == Place::Duplicated { self.amps as f64 } else { 1.0 };
        // A streamed row stops at its first match, but a held one is tested against every row with its key.
        let stops_early =
            !residual.is_empty() && !matches!(kind, JoinType::Inner | JoinType::Left | JoinType::Full);
        let bias = if stops_early { self.amps as f64 * 2.0 } else { 1.0 };
        let build = usize::from(copies(&sides[1]) <= copies(&sides[0]) * bias);
        // Rows of the other side can be dropped early, unless they are wanted even without a match.
        let filters = merge.is_none()
            && kind != JoinType::Full
            && (build == 0 || matches!(kind, JoinType::Inner | JoinType::LeftSemi));
        let (mut key_links, duplicated) = (Vec::new(), sides[build].place == Place::Duplicated);
        for (position, key) in keys.iter().enumerate().filter(|(_, key)| filters && !key.nulls_match) {
            let probe = &key.sides[1 - build];
            let distinct = sides[1 - build].domain(probe).distinct.min(u32::MAX.into()) as usize;
            if let Some(column) = integer_column(probe)
                && has_small_keys(&probe.get_type(sides[1 - build].schema.as_ref())?)
            {
                let link = KeyLink { number: 0, from_all: false, distinct };
                key_links.extend(
                    self.link_keys(&mut sides[1 - build], column, link, duplicated)
                        .into_iter()
                        .map(|link| (position, link)),
                );
            }
        }
        let paired = if matches!(kind, JoinType::Inner | JoinType::Left | JoinType::Full) {
            &sides[..]
        } else {
            &sides[..1]
        };
        let fields = paired
            .iter()
            .flat_map(|side| side.schema.iter())
            .filter(|field| wanted.contains(&(*field).into()));
        let schema = schema_of(fields.chain(marked.and_then(|schema| schema.iter().last())))?;
        let domains = paired
            .iter()
            .flat_map(|side| side.domains.clone())
            .filter(|(name, _)| wanted.contains(name))
            .collect();
        let place = place_after(&sides, kind, &keys);
        let action = Action::Join(Box::new(Join { kind, keys, residual, build, key_links, merge }));
        Ok(Step { inputs: sides.into(), domains, ..self.leaf(action, schema, place, rows) })
    }

    /// The cheapest way to bring matching rows together: how each side travels, if it does.
    fn routes(&self, sides: &[Step; 2], kind: JoinType, keys: &[JoinKey]) -> [Option<Route>; 2] {
        if sides.iter().all(|side| side.place == Place::Home) {
            return [None, None];
        }
        let by = |side: usize, chosen: &[usize]| {
            chosen.iter().map(|&at| keys[at].sides[side].clone()).collect::<Vec<_>>()
        };
        let hashed = [0, 1].map(|side| sides[side].hashed_by(keys.iter().map(|key| &key.sides[side])));
        let only = |side: usize, route| if side == 0 { [Some(route), None] } else { [None, Some(route)] };
        let mut options = Vec::new();
        for (stays, moves) in [(0, 1), (1, 0)] {
            if let Some(chosen) = &hashed[stays] {
                let other = by(moves, chosen);
                if sides[moves]
                    .hashed_by(other.iter())
                    .is_some_and(|order| order.into_iter().eq(0..other.len()))
                {
                    return [None, None];
                }
                options.push((sides[moves].rows * REDISTRIBUTION, only(moves, Route::Hash(other))));
            }
            // A side whose rows can come out alone would come out once on each AMP.
            if kind == JoinType::Inner || (moves == 1 && kind != JoinType::Full) {
                let serial = if sides[stays].place == Place::Home {
                    sides[stays].rows + sides[moves].rows
                } else {
                    0.0
                };
                options.push((
                    sides[moves].rows * (self.amps - 1) as f64 + serial,
                    only(moves, Route::Duplicate),
                ));
            }
        }
        if !keys.is_empty() {
            let all: Vec<_> = (0..keys.len()).collect();
            options.push((
                (sides[0].rows + sides[1].rows) * REDISTRIBUTION,
                [0, 1].map(|side| Some(Route::Hash(by(side, &all)))),
            ));
        }
        let cheapest = options.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
        cheapest.map_or([Some(Route::Home), Some(Route::Home)], |(_, routes)| routes)
    }
}

fn place_after(sides: &[Step; 2], kind: JoinType, keys: &[JoinKey]) -> Place {
    let side = usize::from(sides[0].place == Place::Duplicated);
    match sides[side].place.clone() {
        Place::Hashed(_) if kind == JoinType::Full => Place::Scattered,
        Place::Hashed(mut parts) if kind == JoinType::Inner => {
            for part in &mut parts {
                let equal = keys.iter().filter(|key| {
                    hashed_column(&key.sides[side]).is_some_and(|column| part.contains(column))
                });
                let equal: Vec<_> =
                    equal.filter_map(|key| hashed_column(&key.sides[1 - side]).cloned()).collect();
                part.extend(equal);
            }
            Place::Hashed(parts)
        }
        other => other,
    }
}
