//! The few loops that everything else is written in. Each is compiled once for every level of
//! vector instructions, with its closure inlined, and the level is chosen at run time.

use std::ops::{BitAnd, BitXor};

use bytemuck::Pod;
use multiversion::multiversion;

use super::Buffer;

#[multiversion(targets = "simd")]
pub fn map<A: Copy, R: Pod>(a: &[A], f: impl Fn(A) -> R) -> Buffer<R> {
    Buffer::build(
        a.len(),
        #[inline(always)]
        |out| {
            for (out, &a) in out.iter_mut().zip(a) {
                *out = f(a);
            }
        },
    )
}

#[multiversion(targets = "simd")]
pub fn zip<A: Copy, B: Copy, R: Pod>(a: &[A], b: &[B], f: impl Fn(A, B) -> R) -> Buffer<R> {
    assert_eq!(a.len(), b.len());
    Buffer::build(
        a.len(),
        #[inline(always)]
        |out| {
            for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
                *out = f(a, b);
            }
        },
    )
}

/// Takes `yes` where the mask is set, and `no` elsewhere. An `if` here would not be vectorized.
#[multiversion(targets = "simd")]
pub fn select<T>(mask: &[u8], yes: &[T], no: &[T]) -> Buffer<T>
where
    T: Pod + From<i8> + BitAnd<Output = T> + BitXor<Output = T>,
{
    assert!(mask.len() == yes.len() && mask.len() == no.len());
    Buffer::build(
        mask.len(),
        #[inline(always)]
        |out| {
            for (((out, &set), &yes), &no) in out.iter_mut().zip(mask).zip(yes).zip(no) {
                *out = no ^ ((yes ^ no) & T::from(set as i8));
            }
        },
    )
}

/// `f` has to be associative for the loop to be vectorized.
#[multiversion(targets = "simd")]
pub fn fold<A: Copy, R>(a: &[A], mut total: R, f: impl Fn(R, A) -> R) -> R {
    for &a in a {
        total = f(total, a);
    }
    total
}

#[multiversion(targets = "simd")]
pub fn fold_zip<A: Copy, B: Copy, R>(a: &[A], b: &[B], mut total: R, f: impl Fn(R, A, B) -> R) -> R {
    assert_eq!(a.len(), b.len());
    for (&a, &b) in a.iter().zip(b) {
        total = f(total, a, b);
    }
    total
}

/// Sums the values whose tag is `tag`. The compiler may not reorder float additions, so the
/// independent sums are spelled out.
#[multiversion(targets = "simd")]
pub fn sum_floats(values: &[f64], tags: &[u8], tag: u8) -> f64 {
    const SUMS: usize = 32;
    let (values, last_values) = values.as_chunks::<SUMS>();
    let (tags, last_tags) = tags.as_chunks::<SUMS>();
    let mut sums = [0.0; SUMS];
    for (values, tags) in values.iter().zip(tags) {
        for i in 0..SUMS {
            sums[i] += f64::from_bits(values[i].to_bits() & u64::from(tags[i] == tag).wrapping_neg());
        }
    }
    let last = last_values.iter().zip(last_tags).filter(|(_, t)| **t == tag).map(|(value, _)| value);
    sums.iter().chain(last).sum()
}

/// `table[index]` for every index.
pub fn gather<T: Pod>(table: &[T], indexes: &[i32]) -> Buffer<T> {
    Buffer::collect(indexes.iter().map(|&index| table[index as u32 as usize]))
}
