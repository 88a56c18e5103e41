//! Text, CSV or binary rows from the client: cut into chunks here, parsed on all AMPs, loaded in order.

use std::sync::Arc;

use ampdb_bynet::{Priority, amps, call, here};
use ampdb_engine::memory;
use ampdb_rows::Result;
use ampdb_sql::{CopyFormat, CopyIn};
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};

use super::block::Block;
use super::frames::CopyStream;
use super::parse::{Parsed, Parser};
use super::{malformed, tuples};
use crate::limits;

const LEAST_CHUNK_BYTES: usize = 64 << 10;
const MOST_CHUNK_BYTES: usize = 1 << 20;
/// A field of one byte can become a DECIMAL of 16.
const MOST_GROWTH: usize = 16;
/// The chunks under way, once parsed, are kept to this part of `--memory`.
const MEMORY_SHARE: usize = 16;
/// Chunks under way for each AMP, so that it has the next one when it finishes one.
const CHUNKS_AHEAD: usize = 3;
const MOST_CHUNKS_AHEAD: usize = 32;

pub async fn receive(stream: &mut CopyStream<'_>, load: &mut CopyIn) -> Result<()> {
    let parser = Arc::new(Parser::new(load.options(), load.columns()));
    if load.options().format == CopyFormat::Binary {
        skip_binary_header(stream).await?;
    }
    let ahead = (CHUNKS_AHEAD * amps()).min(MOST_CHUNKS_AHEAD);
    let chunk_bytes = (memory().limit() as usize / MEMORY_SHARE / MOST_GROWTH / ahead)
        .clamp(LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES);
    let mut parsing = FuturesOrdered::new();
    let mut lines = 0;
    let mut rest = Vec::new();
    for number in 0.. {
        let (mut chunk, last) = next_chunk(stream, &parser, chunk_bytes, &mut rest).await?;
        let parser = parser.clone();
        parsing.push_back(call((here() + number) % amps(), Priority::Query, move || async move {
            parser.parse(&mut chunk, number == 0, last).await
        }));
        if last {
            break;
        }
        let next = if parsing.len() >= ahead {
            parsing.next().await
        } else {
            parsing.next().now_or_never().flatten()
        };
        if let Some(parsed) = next {
            push(load, parsed, &mut lines).await?;
        }
    }
    while let Some(parsed) = parsing.next().await {
        push(load, parsed, &mut lines).await?;
    }
    Ok(())
}

/// `lines` counts those of the chunks before this one.
async fn push(load: &mut CopyIn, parsed: Parsed, lines: &mut u64) -> Result<()> {
    *lines += parsed.lines;
    let arrays = parsed.arrays.map_err(|error| error.with_context(format_args!("line {}", *lines + 1)))?;
    super::push(load, &arrays, 0).await
}

/// Whole rows that start with `rest`, and whether they are the last. What follows them goes to `rest`.
async fn next_chunk(
    stream: &mut CopyStream<'_>,
    parser: &Parser,
    usual_bytes: usize,
    rest: &mut Vec<u8>,
) -> Result<(Block, bool)> {
    let mut chunk = Block::new(usual_bytes.max(2 * rest.len()))?;
    chunk[..rest.len()].copy_from_slice(rest);
    let mut filled = rest.len();
    loop {
        filled += stream.read(&mut chunk[filled..]).await?;
        if stream.is_at_end().await? {
            chunk.truncate(filled);
            return Ok((chunk, true));
        }
        if let Some(end) = parser.last_row_end(&chunk) {
            *rest = chunk[end..].to_vec();
            chunk.truncate(end);
            return Ok((chunk, false));
        }
        if filled >= limits::COPY_ROW_BYTES {
            return Err(limits::exceeded("a COPY row, in bytes,", limits::COPY_ROW_BYTES)
                .with_hint("A quote that is never closed makes one row of all that follows."));
        }
        let mut larger = Block::new((2 * filled).min(limits::COPY_ROW_BYTES))?;
        larger[..filled].copy_from_slice(&chunk);
        chunk = larger;
    }
}

async fn skip_binary_header(stream: &mut CopyStream<'_>) -> Result<()> {
    let mut header = [0; tuples::HEADER.len()];
    stream.read_exact(&mut header, "the binary header").await?;
    // The signature and the 16 flags that a reader may not ignore; then 16 that it may, and a length.
    let [required @ .., _, _, a, b, c, d] = header;
    if !tuples::HEADER.starts_with(&required) {
        return Err(malformed("the data does not start with binary COPY's signature"));
    }
    for _ in 0..u32::from_be_bytes([a, b, c, d]) {
        stream.read_exact(&mut [0], "the binary header").await?;
    }
    Ok(())
}
