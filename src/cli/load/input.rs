//! A file's bytes, decompressed. A load reads the start of a file more than once, so what it has read
//! from a pipe is kept in a temporary file.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub type Reader<'a> = Box<dyn Read + Send + 'a>;

pub struct Input {
    /// The file itself, or what has been kept from the pipe.
    file: File,
    pipe: Option<File>,
    /// The last pass may not be the last after all.
    pub keeps_all: bool,
    /// Something was read from the pipe and not kept.
    spent: AtomicBool,
    interrupted: Arc<AtomicBool>,
}

/// Whether a pipe's bytes will be needed again.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Early,
    Last,
}

impl Input {
    pub fn open(path: &Path, interrupted: &Arc<AtomicBool>) -> Result<Input> {
        let is_stdin = path == "-";
        let mut file =
            if is_stdin { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
        ensure!(!file.metadata()?.is_dir(), "it is a directory");
        let is_whole = file.metadata()?.is_file() && file.stream_position()? == 0;
        let (file, pipe) = if is_whole { (file, None) } else { (tempfile::tempfile()?, Some(file)) };
        Ok(Input {
            file,
            pipe,
            keeps_all: false,
            spent: AtomicBool::new(false),
            interrupted: interrupted.clone(),
        })
    }

    pub fn size(&self) -> Option<u64> {
        self.file.metadata().ok().filter(|_| self.pipe.is_none()).map(|metadata| metadata.len())
    }

    pub fn can_be_read_again(&self) -> bool {
        !self.spent.load(Ordering::Relaxed)
    }

    /// From the start. `progress` counts the bytes as they are in the file.
    pub fn read(&self, pass: Pass, progress: &ProgressBar) -> Result<Reader<'_>> {
        let (magic, raw) = peek(Box::new(progress.wrap_read(Raw { input: self, offset: 0, pass })), 4)?;
        Ok(match magic[..] {
            [0x1f, 0x8b, ..] => {
                Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::with_capacity(1 << 16, raw)))
            }
            [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::new(raw)?),
            _ => raw,
        })
    }

    /// For formats that keep their index at the end. `magic` is what such a file starts with.
    pub fn seekable(&self, magic: &[u8]) -> Result<File> {
        let mut start = vec![0; magic.len()];
        if self.pipe.is_none() && self.file.read_exact_at(&mut start, 0).is_ok() && start == magic {
            return Ok(self.file.try_clone()?);
        }
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut self.read(Pass::Last, &ProgressBar::hidden())?, &mut copy)?;
        Ok(copy)
    }
}

/// The first bytes, and a reader that still starts with them.
pub fn peek(mut reader: Reader, count: usize) -> io::Result<(Vec<u8>, Reader)> {
    let mut start = Vec::with_capacity(count);
    reader.by_ref().take(count as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(reader))))
}

struct Raw<'a> {
    input: &'a Input,
    offset: u64,
    pass: Pass,
}

impl Read for Raw<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Input { file, pipe, keeps_all, spent, interrupted } = self.input;
        let check = || {
            if interrupted.load(Ordering::Relaxed) { Err(io::Error::other("interrupted")) } else { Ok(()) }
        };
        check()?;
        let mut count = file.read_at(buffer, self.offset)?;
        if let (0, Some(mut pipe)) = (count, pipe.as_ref()) {
            // A plain read would sit through Ctrl-C.
            let pause = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
            while poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&pause))? == 0 {
                check()?;
            }
            count = pipe.read(buffer)?;
            match self.pass {
                Pass::Last if !keeps_all => _ = spent.fetch_or(count > 0, Ordering::Relaxed),
                _ => (&mut &*file).write_all(&buffer[..count])?,
            }
        }
        self.offset += count as u64;
        Ok(count)
    }
}
