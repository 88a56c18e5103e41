//! What can go wrong with an AMP's files. Each error names its file.

use std::io;

use ampdb_rows::{Code, Error};

/// The format that this build writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("could not {action} {file}: {cause}")]
    Io {
        action: &'static str,
        file: String,
        #[source]
        cause: io::Error,
    },
    #[error("{file} is damaged: {fault}")]
    Damaged { file: String, fault: String },
    #[error("{file} is in format version {found}, and this ampdb reads only up to version {FORMAT_VERSION}")]
    NewerFormat { file: String, found: u32 },
}

impl FileError {
    pub fn io(action: &'static str, file: &str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, file: file.to_owned(), cause }
    }

    pub fn damaged(file: &str, fault: impl ToString) -> Self {
        Self::Damaged { file: file.to_owned(), fault: fault.to_string() }
    }

    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        match &error {
            _ if error.is_disk_full() => Error::new(Code::DiskFull, "the disk is full")
                .with_hint("Free some space, or drop or empty a table. Writes then work again."),
            FileError::Io { .. } => Error::new(Code::Io, "I/O error"),
            FileError::Damaged { .. } => Error::new(Code::Damaged, "damaged data")
                .with_hint("`ampdb check` lists every fault. Restore from a backup."),
            FileError::NewerFormat { .. } => Error::new(Code::Startup, "a newer ampdb is needed"),
        }
        .with_source(error)
    }
}
