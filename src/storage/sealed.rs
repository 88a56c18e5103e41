//! Small files that are replaced whole: a header with the format version and a checksum, then a body.

use std::sync::Arc;

use crate::{
    FORMAT_VERSION, FileError,
    disk::{Directory, IoBuffer},
};

const MAGIC: &[u8; 8] = b"ampdb\0\r\n";
const HEADER_BYTES: usize = 64;

fn checksum(header: &[u8], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&header[..20]);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

/// The whole file for a body.
pub fn seal(body: &[u8]) -> IoBuffer {
    let mut header = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &(body.len() as u64).to_le_bytes()].concat();
    header.extend(checksum(&header, body));
    header.resize(HEADER_BYTES, 0);
    IoBuffer::concat(&[&header, body])
}

/// Writes and flushes a file. Its directory entry is not yet durable.
pub async fn write(directory: &Directory, name: &str, body: &[u8]) -> Result<(), FileError> {
    let file = directory.open(name, true).await?;
    file.write(0, Arc::new(seal(body)), false).await?;
    file.sync().await;
    Ok(())
}

/// After a crash the file is the old one or the new one, and once this ends it is the new one.
pub async fn replace(directory: &Directory, name: &str, body: &[u8]) -> Result<(), FileError> {
    let fresh = format!("{name}.new");
    write(directory, &fresh, body).await?;
    directory.rename(&fresh, name).await?;
    directory.sync().await;
    Ok(())
}

/// Gives a file's body to `decode`, at an address that suits rkyv.
pub async fn read<T>(
    directory: &Directory,
    name: &str,
    decode: impl FnOnce(&[u8]) -> Option<T>,
) -> Result<T, FileError> {
    let file = directory.open(name, false).await?;
    let bytes = file.read(0, file.size()? as usize).await?;
    unseal(&bytes, file.path(), decode)
}

pub fn unseal<T>(bytes: &[u8], path: &str, decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<T, FileError> {
    let damaged = |fault| FileError::damaged(path, fault);
    let (header, rest) = bytes.split_at_checked(HEADER_BYTES).ok_or_else(|| damaged("it ends too soon"))?;
    let version = u32::from_le_bytes(header[8..12].try_into().expect("four bytes"));
    let length = u64::from_le_bytes(header[12..20].try_into().expect("eight bytes"));
    if !header.starts_with(MAGIC) {
        return Err(damaged("it is not an ampdb file"));
    }
    if version > FORMAT_VERSION {
        return Err(FileError::NewerFormat { file: path.into(), found: version });
    }
    let body = rest.get(..length as usize).filter(|body| checksum(header, body) == header[20..24]);
    decode(body.ok_or_else(|| damaged("its checksum is wrong"))?)
        .ok_or_else(|| damaged("its contents make no sense here"))
}
