//! HdrHistogram's interval log, with one tag for each operation of each workload.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::Run;

pub fn write(run: &Run) -> Result<Vec<u8>> {
    let base = run.workloads.first().map_or(SystemTime::now(), |first| first.measurement.started);
    let (mut out, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Latencies in nanoseconds, from ampdb bench")
        .with_start_time(base)
        .with_base_time(base)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut out, &mut serializer)?;
    for workload in &run.workloads {
        let measurement = &workload.measurement;
        let offset = measurement.started.duration_since(base).unwrap_or_default();
        let interval = Duration::from_secs_f64(measurement.interval_seconds);
        let mut moments = Vec::new();
        for operation in &measurement.operations {
            let tag = format!("{}/{}", workload.name, operation.name);
            let tag = tag.replace(|letter: char| letter == ',' || letter.is_whitespace(), "_");
            moments.extend(operation.timeline.iter().map(|moment| (moment, tag.clone())));
        }
        // Readers expect the lines in order of time.
        moments.sort_by_key(|(moment, _)| moment.index);
        for (moment, tag) in moments {
            log.write_histogram(
                &moment.histogram()?,
                offset + interval * moment.index,
                interval,
                Tag::new(&tag),
            )?;
        }
    }
    Ok(out)
}
