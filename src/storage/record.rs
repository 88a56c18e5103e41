//! What the log and the manifest hold. These types are the file format: see `docs/format.md`.

use ampdb_rows::{Table, TableId};
use rkyv::{Archive, Deserialize, Serialize};

/// A change to the catalog. It is stored as JSON, so that definitions can gain fields.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Edit {
    /// Creates, alters or renames.
    PutTable(Table),
    DropTable(TableId),
    Put {
        kind: String,
        key: String,
        value: String,
    },
    Remove {
        kind: String,
        key: String,
    },
}

/// Marks a commit that counts only if every participant logged it.
///
/// A coordinator numbers its commits, and each AMP logs them in that order. So an AMP has a commit if
/// its *mark* for that coordinator, the highest number that it ever logged, is at least as high.
#[derive(Archive, Serialize, Deserialize, Clone, Debug)]
pub struct Shared {
    pub coordinator: u32,
    pub sequence: u64,
    pub participants: Vec<u32>,
}

#[derive(Archive, Serialize, Deserialize)]
pub(crate) struct Commit {
    /// Counts this AMP's records.
    pub number: u64,
    pub shared: Option<Shared>,
    pub changes: Changes,
}

#[derive(Archive, Serialize, Deserialize, Default)]
pub(crate) struct Changes {
    pub edits: Vec<String>,
    pub tables: Vec<TableChange>,
}

/// Its parts take effect in this order.
#[derive(Archive, Serialize, Deserialize, Default)]
pub(crate) struct TableChange {
    pub table: u64,
    pub truncated: bool,
    /// By Row ID, since a merge may move a row between its deletion and a restart.
    pub deleted: Vec<u64>,
    /// Runs with no columns, whose Row IDs are deleted too.
    pub tombstones: Vec<StoredRun>,
    pub deleted_ranges: Vec<DeletedRange>,
    pub runs: Vec<StoredRun>,
    pub rows: Vec<(u64, Vec<u8>)>,
}

/// Every row whose stored integer in a column is from `least` to `greatest`.
#[derive(Archive, Serialize, Deserialize, Clone, Copy)]
pub struct DeletedRange {
    /// The column's id.
    pub column: u32,
    pub least: i64,
    pub greatest: i64,
}

#[derive(Archive, Serialize, Deserialize, Clone)]
pub(crate) struct StoredRun {
    pub home: StoredHome,
    /// Its checksum vouches for the whole run, so a swapped file is found out.
    pub directory: Extent,
    /// Pages and their bitmaps, without trailing zeros.
    pub dead: Vec<(u32, Vec<u64>)>,
}

#[derive(Archive, Serialize, Deserialize, Clone)]
pub(crate) enum StoredHome {
    File(u64),
    Inline(Vec<u8>),
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy, Default)]
pub(crate) struct Extent {
    pub offset: u64,
    pub length: u32,
    pub checksum: u32,
}

#[derive(Archive, Serialize, Deserialize, Default)]
pub(crate) struct Manifest {
    pub stamp: u64,
    /// The first generation of the log to replay.
    pub generation: u64,
    /// `state` includes the records numbered below this, apart from `unapplied`.
    pub next_record: u64,
    pub unapplied: Vec<u64>,
    pub marks: Vec<u64>,
    pub state: Changes,
}

impl Manifest {
    /// For an AMP whose log is empty.
    pub(crate) fn first() -> Self {
        // Generations 0 and 1 are those of the log files' first sectors.
        Self { generation: 2, next_record: 1, marks: vec![0; ampdb_bynet::amps()], ..Self::default() }
    }
}

impl Edit {
    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("an edit is plain data")
    }
}
