//! SQL text to steps. A `Session` is what a connection talks to.
//!
//! `parser` reads statements and `plan` chooses their steps. Work by primary index goes straight to the
//! engine through `point`. Everything else is a query, whose output `write` can turn into changes.

mod compose;
mod ddl;
mod dictionary;
mod formula;
mod outcome;
mod parser;
mod plan;
mod point;
mod query;
mod scan;
mod schema;
mod scope;
mod session;
mod users;
mod write;

pub use outcome::{Batches, Composite, Outcome, ResultColumn, Tag};
#[doc(hidden)]
pub use parser::fuzz::fuzz_sql;
pub use parser::{CopyFormat, CopyOptions};
pub use query::{array_elements, array_text};
pub use session::{CopyIn, Parsed, Prepared, Session, Status};
pub use users::{set_first_password, verifier};
