//! A data directory that a backup or a restore fills. No daemon opens it until it is whole and durable.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ampdb_engine::{SYSTEM, is_amp_directory};
use anyhow::{Context, Result, ensure};

/// The name of the `system` file until all the others are durable.
const PARTIAL: &str = "system.partial";

/// Dropping it removes what it made.
pub struct Destination {
    root: PathBuf,
    /// Each directory comes before its files.
    made: Vec<PathBuf>,
    open: Option<(PathBuf, File)>,
}

impl Destination {
    pub fn claim(root: &Path) -> Result<Destination> {
        let unusable = || format!("cannot use {}", root.display());
        let mut destination = Destination { root: root.into(), made: Vec::new(), open: None };
        destination.make_directory(&std::path::absolute(root)?).with_context(unusable)?;
        // A file system's own top directory has this one entry.
        let is_harmless =
            |entry: io::Result<fs::DirEntry>| entry.is_ok_and(|entry| entry.file_name() == "lost+found");
        ensure!(
            fs::read_dir(root).with_context(unusable)?.all(is_harmless),
            "{} is not empty",
            root.display()
        );
        Ok(destination)
    }

    fn make_directory(&mut self, path: &Path) -> io::Result<()> {
        if let Some(parent) = path.parent().filter(|_| !path.exists()) {
            self.make_directory(parent)?;
            DirBuilder::new().mode(0o700).create(path)?;
            self.made.push(path.into());
        }
        Ok(())
    }

    /// A file's pieces come one after another.
    pub fn append(&mut self, name: &str, mut bytes: impl Read) -> Result<()> {
        let is_plain = |name: &str| !name.starts_with('.') && !name.contains('/') && !name.is_empty();
        let is_amps = name.split_once('/').is_some_and(|(amp, file)| is_amp_directory(amp) && is_plain(file));
        ensure!(is_amps || name == SYSTEM, "{name:?} is not a file of a data directory");
        let path = self.root.join(if is_amps { name } else { PARTIAL });
        let mut append = || {
            if self.open.as_ref().is_none_or(|open| open.0 != path) {
                self.make_directory(path.parent().expect("it is within the root"))?;
                let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
                self.made.push(path.clone());
                self.open = Some((path.clone(), file));
            }
            io::copy(&mut bytes, &mut self.open.as_mut().expect("it was just opened").1)
        };
        append().map(drop).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn finish(&mut self) -> Result<()> {
        let flush = |path: &Path| {
            File::open(path)
                .and_then(|file| file.sync_all())
                .with_context(|| format!("cannot flush {}", path.display()))
        };
        let mut paths: Vec<_> = self.made.iter().flat_map(|path| path.ancestors().take(2)).collect();
        paths.sort_unstable();
        paths.dedup();
        paths.into_iter().try_for_each(flush)?;
        let system = self.root.join(SYSTEM);
        fs::rename(self.root.join(PARTIAL), &system)
            .with_context(|| format!("cannot make {}", system.display()))?;
        self.made.push(system);
        flush(&self.root)
    }

    pub fn keep(mut self) {
        self.made.clear();
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        // The error that led here is the one to report.
        self.made.iter().rev().for_each(|path| drop(fs::remove_file(path).or_else(|_| fs::remove_dir(path))));
    }
}
