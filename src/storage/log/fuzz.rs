//! Any bytes as damage to a log file, before and after its checksums are made.

use rkyv::{rancor, util::AlignedVec};

use super::{FIRST_OFFSET, batch};
use crate::{
    disk::{IoBuffer, SECTOR},
    record::{Changes, Commit, Shared, TableChange},
};

const STAMP: u64 = 7;
const BATCHES: u64 = 3;

/// Each three bytes are a place and the byte to put there.
pub fn fuzz_log(bytes: &[u8]) {
    let damage = |target: &mut [u8]| {
        for &[low, high, byte] in bytes.as_chunks().0 {
            target[usize::from(u16::from_le_bytes([low, high])) % target.len()] = byte;
        }
    };
    let read = |file: &[u8]| batch::read_generation(file, "log-0", STAMP, 0);
    drop(read(&file(damage)));

    // What is read from a damaged file is what was written.
    let mut file = file(|_| ());
    damage(&mut file);
    for (number, commit) in (0..).zip(read(&file).into_iter().flat_map(|read| read.commits)) {
        assert_eq!(record(&commit)[..], record(&sample(number))[..]);
    }
}

fn sample(number: u64) -> Commit {
    let change =
        TableChange { deleted: vec![1, 2], rows: vec![(3, vec![number as u8; 20])], ..Default::default() };
    Commit {
        number,
        shared: Some(Shared { coordinator: 0, sequence: number, participants: vec![0, 1] }),
        changes: Changes { edits: vec!["longer than a short string".into()], tables: vec![change] },
    }
}

fn record(commit: &Commit) -> AlignedVec {
    let mut records = AlignedVec::new();
    batch::frame(&mut records, |records| {
        rkyv::api::high::to_bytes_in::<_, rancor::Panic>(commit, records).expect("it would have panicked");
    });
    records
}

/// A sector for the file's header, and one for each commit.
fn file(change: impl Fn(&mut [u8])) -> IoBuffer {
    let mut sectors = vec![batch::file_header(STAMP, 0)];
    sectors.extend((0..BATCHES).map(|number| {
        let mut records = record(&sample(number));
        change(&mut records);
        batch::Header::new(STAMP, 0, FIRST_OFFSET + number * SECTOR as u64, 0).seal(&records)
    }));
    IoBuffer::concat(&sectors.iter().map(|sector| &sector[..]).collect::<Vec<_>>())
}
