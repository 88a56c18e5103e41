//! An AMP's files as they would be after a checkpoint at one moment, for a backup.

use std::{collections::VecDeque, rc::Rc};

use crate::{
    FileError, LiveRun, Store, Volume,
    checkpoint::{MANIFEST, encode_manifest},
    log::{empty_file, file_name},
    record::Manifest,
    run::RunFile,
    sealed,
};

const PIECE_BYTES: usize = 1 << 20;

pub struct Image {
    volume: Rc<Volume>,
    /// A run's file stays for as long as it is here, even if it is merged away or its table is dropped.
    files: VecDeque<(String, Source)>,
    /// How much of the first file has been given.
    offset: usize,
}

enum Source {
    Made(Vec<u8>),
    Run(LiveRun),
}

impl Store {
    /// What is published now, as the files of an AMP with another `stamp`.
    pub fn image(&self, stamp: u64) -> Image {
        let manifest = sealed::seal(&encode_manifest(&self.contents, stamp, Manifest::first())).to_vec();
        let logs = (0..2).map(|parity| (file_name(parity), Source::Made(empty_file(stamp, parity).to_vec())));
        let runs = (self.tables().into_iter().flat_map(|table| table.runs()))
            .filter_map(|live| Some((RunFile::name(live.run.file()?.id), Source::Run(live))));
        let files = [(MANIFEST.into(), Source::Made(manifest))].into_iter().chain(logs).chain(runs).collect();
        Image { volume: self.volume.clone(), files, offset: 0 }
    }
}

impl Image {
    /// A file's name and its next bytes.
    pub async fn next(&mut self) -> Result<Option<(String, Vec<u8>)>, FileError> {
        let Some((name, source)) = self.files.front() else { return Ok(None) };
        let length = match source {
            Source::Made(bytes) => bytes.len(),
            Source::Run(live) => live.run.bytes() as usize,
        };
        let (name, range) = (name.clone(), self.offset..length.min(self.offset + PIECE_BYTES));
        let piece = match source {
            Source::Made(bytes) => bytes[range.clone()].to_vec(),
            Source::Run(_) => {
                let file = self.volume.directory.open(&name, false).await?;
                file.read(range.start as u64, range.len()).await?.to_vec()
            }
        };
        self.offset = range.end;
        if range.end == length {
            self.files.pop_front();
            self.offset = 0;
        }
        Ok(Some((name, piece)))
    }
}
