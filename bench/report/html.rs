//! The report as one HTML file with no scripts. maud escapes all text.

use maud::{DOCTYPE, Html, html};

use super::chart::{Line, Scale, chart};
use super::{Measurement, Moment, OperationResult, Run, WorkloadResult, units};

/// One run's part in a section.
struct Side<'a> {
    /// Tells the runs apart. It is empty when there is only one.
    prefix: String,
    run: &'a Run,
    result: &'a WorkloadResult,
}

/// Several labelled runs are overlaid.
pub fn page(runs: &[(String, &Run)]) -> String {
    let prefix = |label: &str| if runs.len() > 1 { format!("{label}: ") } else { String::new() };
    let mut sections: Vec<Vec<Side>> = Vec::new();
    for (label, run) in runs {
        let earlier = sections.len();
        for result in &run.workloads {
            let side = Side { prefix: prefix(label), run, result };
            match sections[..earlier].iter_mut().find(|sides| sides[0].result.name == result.name) {
                Some(sides) => sides.push(side),
                None => sections.push(vec![side]),
            }
        }
    }
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "ampdb bench" }
                style { (Html::from_already_escaped_const(include_str!("style.css"))) }
            }
            body {
                h1 { "ampdb bench" }
                @for (label, run) in runs {
                    p.quiet { (prefix(label)) (run.started) }
                    dl { @for (name, value) in run.facts() { dt { (name) } dd { (value) } } }
                }
                @for sides in &sections { (section(sides)) }
            }
        }
    };
    page.into_string()
}

fn section(sides: &[Side]) -> Html {
    let first = sides[0].result;
    html! {
        section {
            h2 { (first.name) }
            p { (first.about) }
            @for side in sides { p.quiet { (side.prefix) (side.result.measurement.describe()) } }
            div.scroll {
                table {
                    tr { @for heading in OperationResult::HEADINGS { th { (heading) } } }
                    @for side in sides {
                        @for cells in side.result.measurement.operations.iter().map(OperationResult::cells) {
                            tr { td { (side.prefix) (cells[0]) } @for cell in &cells[1..] { td { (cell) } } }
                        }
                    }
                }
            }
            div.charts { (charts(sides)) }
            dl {
                @for side in sides {
                    @for note in side.result.notes(side.run.device) {
                        dt { (note.label) }
                        dd.warning[note.is_warning] { (side.prefix) (note.text) }
                    }
                    @for (table, rows) in &side.result.rows_per_amp {
                        dt { "rows per AMP" }
                        dd { (side.prefix) (table) (rows_per_amp(rows)) }
                    }
                }
            }
        }
    }
}

fn charts(sides: &[Side]) -> Html {
    let (mut percentiles, mut rates, mut rows, mut latencies) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut sweeps = Vec::new();
    for (index, side) in sides.iter().enumerate() {
        let measurement = &side.result.measurement;
        for op in &measurement.operations {
            let colour = percentiles.len();
            let line = |suffix: &str, dashed, points| Line {
                label: format!("{}{}{suffix}", side.prefix, op.name),
                colour,
                dashed,
                points,
            };
            let over_time = |value: fn(&Moment) -> f64| {
                // The last few answers come just after the end, and are too few to draw.
                let last = measurement.seconds / measurement.interval_seconds - 0.1;
                let moments = op.timeline.iter().filter(|moment| f64::from(moment.index) <= last.max(0.0));
                moments.map(|moment| (end_of(measurement, moment.index), value(moment))).collect()
            };
            percentiles.push(line(
                "",
                false,
                op.latency.iter().copied().filter(|(at, _)| *at < 100.0).collect(),
            ));
            let throughputs = if op.rows_per_second.is_some() { &mut rows } else { &mut rates };
            throughputs.push(line("", false, throughput(measurement, op)));
            if measurement.operations.len() <= 4 {
                latencies.push(line(" p50", true, over_time(|moment| moment.p50)));
            }
            latencies.push(line(" p99", false, over_time(|moment| moment.p99)));
        }
        if let Some(sweep) = &side.result.sweep {
            let line = |label: &str, dashed, points| Line {
                label: format!("{}{label}", side.prefix),
                colour: index,
                dashed,
                points,
            };
            sweeps.push(line("p99", false, sweep.steps.iter().map(|step| (step.rate, step.p99)).collect()));
            let rates = [0.0].into_iter().chain(sweep.steps.last().map(|step| step.rate));
            sweeps.push(line("limit", true, rates.map(|rate| (rate, sweep.p99_limit)).collect()));
        }
    }
    let (time, latency) = (Scale::Linear(units::time), Scale::Logarithmic(units::time));
    html! {
        (chart("Latency by percentile", Scale::Nines, latency, &percentiles))
        (chart("Operations a second", time, Scale::Linear(units::count), &rates))
        (chart("Rows loaded a second", time, Scale::Linear(units::count), &rows))
        (chart("Latency over time", time, latency, &latencies))
        (chart("Sweep: p99 by requested rate", Scale::Linear(units::count), latency, &sweeps))
    }
}

fn end_of(measurement: &Measurement, interval: u32) -> f64 {
    (f64::from(interval + 1) * measurement.interval_seconds).min(measurement.seconds)
}

/// Whole intervals only, and a zero for each in which nothing was answered.
fn throughput(measurement: &Measurement, operation: &OperationResult) -> Vec<(f64, f64)> {
    let intervals = (measurement.seconds / measurement.interval_seconds).min(10_000.0) as u32;
    let rate = |index| operation.timeline.iter().find(|m| m.index == index).map_or(0.0, |m| m.per_second);
    (0..intervals).map(|index| (end_of(measurement, index), rate(index))).collect()
}

fn rows_per_amp(rows: &[u64]) -> Html {
    let most = rows.iter().copied().fold(1, u64::max);
    html! {
        div.amps {
            @for (amp, count) in rows.iter().enumerate() {
                span.quiet { "AMP " (amp) }
                span { b style=(format!("width:{:.1}%", 100.0 * *count as f64 / most as f64)) {} }
                span { (units::whole(*count)) }
            }
        }
    }
}
