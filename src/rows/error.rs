//! The one error type that reaches users, with its SQLSTATE and Teradata's number.

use std::{fmt, sync::Arc};

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident $sqlstate:literal $($number:literal)?,)*) => {
        /// What kind of thing went wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code { $($(#[$doc])* $name,)* }

        impl Code {
            pub fn sqlstate(self) -> &'static str {
                match self { $(Self::$name => $sqlstate,)* }
            }

            /// Teradata's number for the same error, where it has one.
            pub fn number(self) -> Option<u16> {
                match self { $(Self::$name => None$(.or(Some($number)))?,)* }
            }
        }
    };
}

codes! {
    // Values
    NumericOverflow "22003" 2616,
    DivideByZero "22012" 2618,
    BadValue "22P02" 2620,
    BadDate "22007" 2666,
    Truncation "22001" 3996,
    BadEncoding "22021" 6706,
    BadBinary "22P03",
    BadCopyData "22P04",
    BadParameter "22023",
    SubqueryRows "21000" 3669,
    SeveralSources "21000" 7547,
    IdentityExhausted "2200H" 7545,

    // Constraints
    NotNull "23502" 3604,
    DuplicateKey "23505" 2801,
    DuplicateRow "23505" 2802,
    DuplicateSecondaryKey "23505" 2803,
    CheckFailed "23514" 5317,
    NoPartition "23514" 5728,

    // Statements
    Syntax "42601" 3706,
    Unsupported "0A000",
    TypeMismatch "42804",
    NoSuchDatabase "3D000" 3802,
    NoSuchObject "42P01" 3807,
    NoSuchColumn "42703" 5628,
    NoSuchFunction "42883",
    AmbiguousColumn "42702" 3809,
    NotGrouped "42803" 3504,
    TooFewValues "42601" 3812,
    TooManyValues "42601" 3813,
    DatabaseExists "42P04" 5612,
    TableExists "42P07" 3803,
    ColumnExists "42701",
    NoSuchConstraint "42704",
    WrongKind "42809",
    BadDefinition "42P16",
    GeneratedAlways "428C9",
    NotEmpty "2BP01" 3552,
    NoSuchSetting "42704",
    NoSuchUser "42704",
    UserExists "42710",
    NoPrivilege "42501" 3523,

    // Transactions and locks
    Deadlock "40P01" 2631,
    LockRefused "55P03" 7423,
    LockTimeout "55P03",
    NoTransaction "25P01" 3510,
    FailedTransaction "25P02",
    ReadOnly "25006",
    NoSuchSavepoint "3B001",
    Cancelled "57014",
    Terminated "57P01",
    /// A table's definition changed after the statement was planned. Nothing was done.
    Stale "40001",
    /// A table's definition changed in the middle of the work.
    ConcurrentChange "40001",
    /// Too many rows share a hash for the single-row path. Nothing was done.
    TooManyRows "54000",

    // Connections
    Protocol "08P01",
    /// The next message cannot be found in the client's bytes, so the connection ends.
    BrokenStream "08P01",
    ConnectionLost "08006",
    BadPassword "28P01",
    LoginRefused "28000",
    TooManyConnections "53300",
    NoSuchStatement "26000",
    StatementExists "42P05",
    NoSuchCursor "34000",
    CursorExists "42P03",
    PortalDone "55000",

    // Resources
    Limit "54000",
    OutOfMemory "53200",
    OutOfSpool "53200" 2646,
    DiskFull "53100" 2644,
    Io "58030",
    Damaged "XX001",
    Startup "F0000",
    Internal "XX000",
}

/// Boxed, so that a `Result` on the row path stays small.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    code: Code,
    message: String,
    hint: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Box::new(Details { code, message: message.into(), hint: None, source: None }))
    }

    /// Keeps the cause, which is shown after the message.
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(Arc::new(source));
        self
    }

    /// Says how to put it right.
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Says where it happened, in front of the message: `line 7: column id: ...`.
    pub fn with_context(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn sqlstate(&self) -> &'static str {
        self.0.code.sqlstate()
    }

    /// The message alone, without number or cause.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// The error underneath. `Display` already shows it, so it is not also the `source`.
    pub fn cause(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.0.source.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(number) = self.0.code.number() {
            write!(f, "{number}: ")?;
        }
        f.write_str(&self.0.message)?;
        self.0.source.iter().try_for_each(|source| write!(f, ": {source}"))
    }
}

impl std::error::Error for Error {}
