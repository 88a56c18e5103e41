//! `ampdb backup`: copies a database as of one moment, while writes go on.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use arrow::array::AsArray;
use arrow::ipc::reader::StreamReader;

use crate::connect::Database;
use crate::destination::Destination;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// Where the copy goes. It must be missing or empty.
    #[arg(value_name = "BACKUP")]
    directory: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    args.database.expect_existing()?;
    let mut destination = Destination::claim(&args.directory)?;
    args.database.with(|connection| {
        let mut dump = connection.copy_out("DUMP TO STDOUT (FORMAT arrow)")?;
        for batch in StreamReader::try_new(&mut dump, None)? {
            let batch = batch?;
            let columns = match batch.columns() {
                [names, pieces] => names.as_string_opt::<i32>().zip(pieces.as_binary_opt::<i32>()),
                _ => None,
            };
            let (names, pieces) = columns.context("the server did not send a backup")?;
            for row in 0..batch.num_rows() {
                destination.append(names.value(row), pieces.value(row))?;
            }
        }
        Ok(dump.finish()?)
    })?;
    destination.finish()?;
    // A copy with a damaged page is still better than none.
    destination.keep();
    let contents = crate::check::verify(&args.directory)?;
    Ok(writeln!(std::io::stdout(), "backed up to {}: {contents}", args.directory.display())?)
}
