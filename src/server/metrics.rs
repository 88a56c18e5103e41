//! Prometheus metrics and a health check, over as much HTTP as a scraper needs.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::{TcpListener, TcpStream};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ampdb_bynet::sleep;
use ampdb_engine::statistics;
use crossbeam_utils::CachePadded;
use futures::future::select;
use futures::{AsyncReadExt, AsyncWriteExt, StreamExt, stream};

use crate::clients::Clients;
use crate::listener::accept;
use crate::net::Socket;

const REQUEST_BYTES: u64 = 8 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(5);
const CONCURRENT_REQUESTS: usize = 64;
/// The first bucket ends at 16 µs, and each further one at twice the last, up to about a minute.
const FIRST_BUCKET_NANOS: u64 = 16_000;
const BUCKETS: usize = 23;

/// Written by one AMP, and read by any.
#[derive(Default)]
pub struct Histogram {
    /// The last has no upper bound.
    counts: [AtomicU64; BUCKETS + 1],
    nanos: AtomicU64,
}

impl Histogram {
    pub fn record(&self, time: Duration) {
        let nanos = time.as_nanos() as u64;
        let bucket = nanos.div_ceil(FIRST_BUCKET_NANOS).next_power_of_two().ilog2() as usize;
        self.counts[bucket.min(BUCKETS)].fetch_add(1, Relaxed);
        self.nanos.fetch_add(nanos, Relaxed);
    }
}

/// The times of one AMP's connections.
#[derive(Default)]
pub struct Latencies {
    /// From a request's first message to its ReadyForQuery.
    pub requests: Histogram,
    /// The same, for the requests that committed a write.
    pub commits: Histogram,
}

pub type AmpLatencies = Box<[CachePadded<Latencies>]>;

pub async fn serve(socket: TcpListener, clients: Arc<Clients>) {
    let requests = stream::repeat(()).then(async |()| accept(&socket).await.0);
    let answer = async |stream| drop(select(pin!(answer(stream, &clients)), pin!(sleep(REQUEST_TIME))).await);
    requests.for_each_concurrent(CONCURRENT_REQUESTS, answer).await;
}

async fn answer(stream: TcpStream, clients: &Clients) -> std::io::Result<()> {
    let mut socket = Socket::new(stream.into())?;
    let (mut head, mut limited) = (Vec::new(), (&mut socket).take(REQUEST_BYTES));
    while !head.ends_with(b"\r\n\r\n") {
        let mut piece = [0; 1024];
        match limited.read(&mut piece).await? {
            0 => return Ok(()),
            count => head.extend_from_slice(&piece[..count]),
        }
    }
    let (status, body) = match head.split(|byte| b" ?".contains(byte)).take(2).collect::<Vec<_>>()[..] {
        [b"GET", b"/metrics"] => ("200 OK", report(clients).await),
        // An answer shows that every AMP is taking messages.
        [b"GET", b"/health"] => ("200 OK", format!("ok: {} nodes\n", statistics().await.len())),
        _ => ("404 Not Found", "there are /metrics and /health\n".into()),
    };
    let headers = format!("Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}", body.len());
    socket
        .write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n{body}").as_bytes())
        .await
}

async fn report(clients: &Clients) -> String {
    // A metric's lines must be together.
    let mut metrics = BTreeMap::<_, String>::new();
    for node in statistics().await {
        for (name, value) in node.counters {
            _ = writeln!(metrics.entry(name).or_default(), "ampdb_{name}{{node=\"{}\"}} {value}", node.node);
        }
    }
    let mut text: String = metrics.into_values().collect();
    write_histogram(&mut text, "ampdb_request_seconds", clients.latencies.iter().map(|amp| &amp.requests));
    write_histogram(&mut text, "ampdb_commit_seconds", clients.latencies.iter().map(|amp| &amp.commits));
    text
}

fn write_histogram<'a>(text: &mut String, name: &str, parts: impl Iterator<Item = &'a Histogram> + Clone) {
    let seconds = |nanos: u64| nanos as f64 / 1e9;
    _ = writeln!(text, "# TYPE {name} histogram");
    let mut count = 0;
    for bucket in 0..=BUCKETS {
        count += parts.clone().map(|part| part.counts[bucket].load(Relaxed)).sum::<u64>();
        let bound =
            if bucket < BUCKETS { seconds(FIRST_BUCKET_NANOS << bucket).to_string() } else { "+Inf".into() };
        _ = writeln!(text, "{name}_bucket{{le=\"{bound}\"}} {count}");
    }
    let sum = seconds(parts.map(|part| part.nanos.load(Relaxed)).sum());
    _ = writeln!(text, "{name}_sum {sum}\n{name}_count {count}");
}
