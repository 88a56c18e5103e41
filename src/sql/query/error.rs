//! DataFusion's and Arrow's errors as ampdb's.

use std::io;

use ampdb_rows::{Code, Error};
use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// An `Error` that `?` can make from the libraries' errors, and turn back into them.
#[derive(Debug)]
pub(super) struct Failure(pub Error);

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

pub(super) fn fail<T>(code: Code, message: impl Into<String>) -> Result<T> {
    Err(Failure(Error::new(code, message)))
}

pub(super) fn unsupported<T>(what: impl std::fmt::Display) -> Result<T> {
    fail(Code::Unsupported, format!("{what} is not supported"))
}

pub fn error_of(error: DataFusionError) -> Error {
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    let root = error.find_root();
    let code = match root {
        DataFusionError::ArrowError(error, _) => return arrow_error(error),
        DataFusionError::IoError(error) => return spool_error(error),
        DataFusionError::ResourcesExhausted(_) => return out_of_spool(),
        DataFusionError::NotImplemented(_) => Code::Unsupported,
        DataFusionError::Plan(_) => Code::TypeMismatch,
        DataFusionError::Execution(message) if message.to_lowercase().contains("overflow") => {
            Code::NumericOverflow
        }
        DataFusionError::Execution(_) => Code::BadParameter,
        _ => Code::Internal,
    };
    Error::new(code, root.message().lines().next().unwrap_or_default())
}

pub(super) fn out_of_spool() -> Error {
    Error::new(Code::OutOfSpool, "no more spool space: a step of the query does not fit in memory")
        .with_hint("Raise --memory, or run fewer large queries at once.")
}

fn arrow_error(error: &ArrowError) -> Error {
    let code = match error {
        ArrowError::DivideByZero => return Error::new(Code::DivideByZero, "division by zero"),
        ArrowError::IoError(_, error) => return spool_error(error),
        ArrowError::ArithmeticOverflow(_) => Code::NumericOverflow,
        _ if error.to_string().contains("verflow") => Code::NumericOverflow,
        ArrowError::CastError(_) | ArrowError::ParseError(_) => Code::BadValue,
        ArrowError::ComputeError(_) | ArrowError::InvalidArgumentError(_) => Code::BadParameter,
        _ => Code::Internal,
    };
    let message = match error {
        ArrowError::ArithmeticOverflow(message) | ArrowError::ComputeError(message) => message.clone(),
        other => other.to_string(),
    };
    Error::new(code, message)
}

fn spool_error(error: &io::Error) -> Error {
    let code = if error.kind() == io::ErrorKind::StorageFull { Code::OutOfSpool } else { Code::Io };
    Error::new(code, "cannot use a spool file").with_source(io::Error::new(error.kind(), error.to_string()))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        Self(error_of(error))
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(spool_error(&error))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<Failure> for DataFusionError {
    fn from(failure: Failure) -> Self {
        Self::External(Box::new(failure.0))
    }
}
