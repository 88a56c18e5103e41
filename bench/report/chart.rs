//! Line charts as inline SVG. Colours come from the page's style, so they follow light and dark.

use maud::{Html, html};

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 230.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = 26.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 26.0;
const COLOURS: usize = 8;

pub struct Line {
    pub label: String,
    pub colour: usize,
    pub dashed: bool,
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy)]
pub enum Scale {
    /// From zero.
    Linear(fn(f64) -> String),
    Logarithmic(fn(f64) -> String),
    /// Percentiles, with as much room for each further nine.
    Nines,
}

struct Axis {
    scale: Scale,
    /// In the transformed space. The first and last are the axis's ends.
    ticks: Vec<f64>,
}

impl Scale {
    fn transform(self, value: f64) -> f64 {
        match self {
            Scale::Linear(_) => value,
            Scale::Logarithmic(_) => value.max(1e-9).log10(),
            Scale::Nines => -(1.0 - value / 100.0).log10(),
        }
    }

    fn label(self, tick: f64) -> String {
        match self {
            Scale::Linear(_) if tick == 0.0 => "0".into(),
            Scale::Linear(show) => show(tick),
            Scale::Logarithmic(show) => show(10f64.powf(tick)),
            Scale::Nines => ["p0", "p90", "p99", "p99.9", "p99.99", "p99.999"][tick as usize].into(),
        }
    }
}

impl Axis {
    fn fit(scale: Scale, values: impl Iterator<Item = f64>) -> Axis {
        let values = values.map(|value| scale.transform(value));
        let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), v| (low.min(v), high.max(v)));
        let (first, last, step) = match scale {
            Scale::Nines => (0.0, 5.0, 1.0),
            Scale::Logarithmic(_) => (low.floor(), high.ceil().max(low.floor() + 1.0), 1.0),
            Scale::Linear(_) => {
                let high = if high > 0.0 { high } else { 1.0 };
                let power = 10f64.powf((high / 5.0).log10().floor());
                let step =
                    [1.0, 2.0, 5.0].into_iter().find(|m| m * power * 5.0 >= high).unwrap_or(10.0) * power;
                (0.0, (high / step - 1e-9).ceil(), step)
            }
        };
        Axis { scale, ticks: (first as i32..=last as i32).map(|tick| f64::from(tick) * step).collect() }
    }

    /// From 0 to 1.
    fn place(&self, transformed: f64) -> f64 {
        (transformed - self.ticks[0]) / (self.ticks[self.ticks.len() - 1] - self.ticks[0])
    }
}

pub fn chart(title: &str, x: Scale, y: Scale, lines: &[Line]) -> Html {
    let points = || lines.iter().flat_map(|line| &line.points);
    if points().next().is_none() {
        return html! {};
    }
    let (x, y) = (Axis::fit(x, points().map(|point| point.0)), Axis::fit(y, points().map(|point| point.1)));
    let across = |tick| format!("{:.1}", LEFT + x.place(tick) * (WIDTH - LEFT - RIGHT));
    let down = |tick| format!("{:.1}", HEIGHT - BOTTOM - y.place(tick) * (HEIGHT - TOP - BOTTOM));
    let path = |line: &Line| {
        let point = |(a, b): &(f64, f64)| {
            format!("{},{}", across(x.scale.transform(*a)), down(y.scale.transform(*b)))
        };
        // The first point comes twice, so that a line of one point shows as a dot.
        line.points.iter().take(1).chain(&line.points).map(point).collect::<Vec<_>>().join(" ")
    };
    let class =
        |line: &Line| format!("c{}{}", line.colour % COLOURS, if line.dashed { " dashed" } else { "" });
    html! {
        figure {
            figcaption { (title) }
            svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(title) {
                @for tick in &y.ticks {
                    line x1=(LEFT) x2=(WIDTH - RIGHT) y1=(down(*tick)) y2=(down(*tick)) {}
                    text x=(LEFT - 6.0) y=(down(*tick)) dy="4" text-anchor="end" { (y.scale.label(*tick)) }
                }
                @for tick in &x.ticks {
                    line x1=(across(*tick)) x2=(across(*tick)) y1=(TOP) y2=(HEIGHT - BOTTOM) {}
                    text x=(across(*tick)) y=(HEIGHT - 8.0) text-anchor="middle" { (x.scale.label(*tick)) }
                }
                @for line in lines {
                    polyline class=(class(line)) points=(path(line)) { title { (line.label) } }
                }
            }
            ul.legend { @for line in lines { li { i class=(class(line)) {} (line.label) } } }
        }
    }
}
