//! `ampdb bench`: the load harness.

pub use ampdb_bench::Options as Args;

pub fn run(args: &Args) -> anyhow::Result<()> {
    ampdb_bench::run(args, &crate::interrupt::flag()?)
}
