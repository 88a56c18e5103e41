//! Unpacks bit-packed values into lanes: those of a page's first `len` rows, or of just some `rows`.

use ampdb_storage::{BLOCK, Packed};
use multiversion::multiversion;

use super::vector::kernels::{gather, map, zip};
use super::vector::{Buffer, Integers, fits_narrow};

/// With fewer than one row in this many, fetching each beats unpacking them all.
const SPARSE: usize = 12;

pub fn integers(packed: Packed, min: i64, max: i64, len: usize, rows: Option<&[u32]>) -> Integers {
    if min == max {
        Integers::constant(rows.map_or(len, <[u32]>::len), min)
    } else if fits_narrow(min, max) {
        Integers::narrow(narrow(packed, len, rows), min, max)
    } else {
        Integers::wide(wide(packed, len, rows), min, max)
    }
}

/// The low 32 bits of each value.
pub fn narrow(packed: Packed, len: usize, rows: Option<&[u32]>) -> Buffer<i32> {
    plane(packed, 0, packed.base() as u32, len, rows).cast()
}

/// The low 64 bits of each value.
pub fn wide(packed: Packed, len: usize, rows: Option<&[u32]>) -> Buffer<i64> {
    let (base, low) = (packed.base() as i64, plane(packed, 0, 0, len, rows));
    if packed.width() <= 32 {
        return map(&low, move |low| base.wrapping_add(low.into()));
    }
    let high = plane(packed, 1, 0, len, rows);
    zip(&low, &high, move |low, high| base.wrapping_add(i64::from(high) << 32 | i64::from(low)))
}

fn plane(packed: Packed, plane: usize, base: u32, len: usize, rows: Option<&[u32]>) -> Buffer<u32> {
    match rows {
        Some(rows) if rows.len() * SPARSE < len => {
            Buffer::collect(rows.iter().map(|&row| packed.get_plane(row as usize, plane).wrapping_add(base)))
        }
        Some(rows) => gather(&whole_plane(packed, plane, base, len), bytemuck::cast_slice(rows)),
        None => whole_plane(packed, plane, base, len),
    }
}

#[multiversion(targets = "simd")]
fn whole_plane(packed: Packed<'_>, plane: usize, base: u32, len: usize) -> Buffer<u32> {
    let values = Buffer::build(
        len.next_multiple_of(BLOCK),
        #[inline(always)]
        |out: &mut [u32]| {
            for (block, out) in out.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
                packed.unpack(block, plane, out);
                if base != 0 {
                    for value in out {
                        *value = value.wrapping_add(base);
                    }
                }
            }
        },
    );
    values.truncated(len)
}
