//! Streams the files of a new data directory, which holds this one's commits up to one moment.

use std::sync::Arc;

use ampdb_bynet::{self as bynet, Priority, Sender, spawn};
use ampdb_rows::{BucketMap, Result};
use ampdb_storage::sealed;
use futures::{Stream, StreamExt, stream};

use crate::{
    amp::amp,
    bucket_map,
    layout::{SYSTEM, SystemFile},
    snapshot::at_one_moment,
};

/// Pieces that an AMP may read ahead.
const CREDIT: usize = 2;

/// A path within the directory, and that file's next bytes.
type Piece = Result<(String, Vec<u8>)>;

/// Takes no lock. The files come one after another, and the one that makes them a database comes last.
pub async fn backup() -> impl Stream<Item = Piece> + use<> {
    // A new identity, so that no file of the copy can pass for one of the original.
    let file =
        SystemFile { identity: rand::random(), reconfigs: 0, buckets: BucketMap::clone(&bucket_map()) };
    let (file, home) = (Arc::new(file), bynet::here());
    let (senders, receivers): (Vec<_>, Vec<_>) =
        (0..bynet::amps()).map(|amp| bynet::stream(amp, home, CREDIT)).unzip();
    let start = |(amp, sender)| {
        let file = file.clone();
        (amp, move || send_image(&file, sender))
    };
    at_one_moment(senders.into_iter().enumerate().map(start).collect()).await;
    stream::iter(receivers)
        .flatten()
        .chain(stream::iter([Ok((SYSTEM.into(), sealed::seal(&file.encode()).to_vec()))]))
}

fn send_image(file: &SystemFile, mut sender: Sender<Piece>) {
    let (mut image, directory) =
        (amp().store.image(file.stamp(bynet::here())), file.directory(bynet::here()));
    spawn(Priority::Query, async move {
        while let Some(piece) = image.next().await.transpose() {
            let failed = piece.is_err();
            let piece = piece.map(|(name, bytes)| (format!("{directory}/{name}"), bytes));
            if sender.send(piece.map_err(Into::into)).await.is_err() || failed {
                break;
            }
        }
    });
}
