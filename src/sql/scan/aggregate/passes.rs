//! Sums and minimums of a page's integers, in the narrowest arithmetic that their bounds allow.

use super::entries::scatter;
use super::groups::{Assignment, Member};
use crate::scan::vector::kernels::fold_zip;
use crate::scan::vector::{Integers, Lanes, for_lanes, widen};

/// Fewer rows than this between widenings, and 32-bit sums lose their lead.
const SHORTEST_NARROW_RUN: u64 = 512;

pub fn sum_tagged(values: &Integers, tags: &[u8], member: &Member) -> i128 {
    if let Some(value) = values.as_constant() {
        return i128::from(value) * member.rows as i128;
    }
    let tag = member.tag;
    let chosen = move |value: i64, t: u8| if t == tag { value } else { 0 };
    let narrow_run = i32::MAX as u64 / values.magnitude();
    match values.lanes() {
        Lanes::Narrow(lanes) if narrow_run >= SHORTEST_NARROW_RUN => {
            let run = 1 << narrow_run.ilog2();
            let add = move |sum: i32, value, t| sum.wrapping_add(if t == tag { value } else { 0 });
            lanes
                .chunks(run)
                .zip(tags.chunks(run))
                .map(|(lanes, tags)| i128::from(fold_zip(lanes, tags, 0, add)))
                .sum()
        }
        Lanes::Narrow(lanes) => {
            fold_zip(&lanes, tags, 0, move |sum, value, t| sum + chosen(value.into(), t)).into()
        }
        Lanes::Wide(lanes) if values.magnitude() < i64::MAX as u64 / lanes.len() as u64 => {
            fold_zip(&lanes, tags, 0, move |sum, value, t| sum + chosen(value, t)).into()
        }
        Lanes::Wide(lanes) => {
            let (high, low) = fold_zip(&lanes, tags, (0, 0), move |(high, low), value, t| {
                let value = chosen(value, t);
                (high + (value >> 32), low + (value & 0xFFFF_FFFF))
            });
            (i128::from(high) << 32) + i128::from(low)
        }
    }
}

/// Lowers each group's entry to the least of its `value ^ flip`.
pub fn least(entries: &mut [i64], values: &Integers, flip: i32, assignment: &Assignment) {
    let wide_flip = i64::from(flip);
    match assignment {
        Assignment::Tagged { tags, members } => {
            // Other rows stand in as `worst`. A constant there would stop the loop being vectorized.
            let (a, b) = (values.min ^ wide_flip, values.max ^ wide_flip);
            let (best, worst) = (a.min(b), a.max(b));
            for &Member { tag, group, .. } in members.iter().filter(|member| member.rows > 0) {
                if best >= entries[group] {
                    continue;
                }
                entries[group] = entries[group].min(match values.lanes() {
                    Lanes::Narrow(lanes) => {
                        let lower = move |min: i32, value: i32, t| {
                            min.min(if t == tag { value ^ flip } else { worst as i32 })
                        };
                        fold_zip(&lanes, tags, i32::MAX, lower).into()
                    }
                    Lanes::Wide(lanes) => fold_zip(&lanes, tags, i64::MAX, move |min, value, t| {
                        min.min(if t == tag { value ^ wide_flip } else { worst })
                    }),
                });
            }
        }
        Assignment::Numbered(numbers) => for_lanes!(values, |values| {
            scatter(entries, numbers, &values, |min, value| *min = (*min).min(widen(value) ^ wide_flip))
        }),
    }
}
