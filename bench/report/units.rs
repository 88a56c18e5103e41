//! Numbers as people read them.

pub fn whole(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn count(number: f64) -> String {
    scaled(number, &[(1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")])
}

pub fn time(seconds: f64) -> String {
    if seconds == 0.0 { "-".into() } else { scaled(seconds, &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs")]) }
}

/// Three significant digits, in the largest unit that fits.
fn scaled(number: f64, units: &[(f64, &str)]) -> String {
    let (size, unit) =
        units.iter().find(|(size, _)| number >= size * 0.9995).unwrap_or(&units[units.len() - 1]);
    let value = number / size;
    let rounding = if value >= 100.0 {
        1.0
    } else if value >= 10.0 {
        10.0
    } else {
        100.0
    };
    format!("{}{unit}", (value * rounding).round() / rounding)
}
