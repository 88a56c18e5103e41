//! Tests of statements. `jobs` are whole nightly jobs, and `scripts` take one feature each.

mod contention;
mod explain;
mod keys;
mod limits;
mod loading;

macro_rules! scripts {
    ($folder:ident: $($name:ident)*) => {
        mod $folder {
            $(#[test]
            fn $name() {
                crate::support::script(concat!("tests/statements/", stringify!($folder), "/", stringify!($name), ".slt"));
            })*
        }
    };
}

scripts!(jobs: customer_dimension_load payment_batch_recovery quarterly_reporting_pack sales_fact_skew_and_retention);
scripts!(scripts: changes conflicts cursors hashing identity modes partitions refusals secondary transactions types);
