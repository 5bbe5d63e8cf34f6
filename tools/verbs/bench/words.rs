//! Amounts and ratios as people read them.
//!
//! A ratio is never bare. It is at least 1, and a word gives its direction, so "2.1× slower" means
//! the same in every table, page and chart.

use super::results::{CHECKSUM, INSTRUCTIONS, Metric, NANOSECONDS, PRINTED};
use super::statistics::{NoRatio, Ratio};

/// What stands in place of a ratio that a busy host has spoilt.
pub const STARVED: &str = "no figure: busy host";

/// Three significant digits, or all of the whole part.
pub fn digits(value: f64) -> String {
    match value.fract() == 0.0 {
        true => format!("{value}"),
        false => {
            format!("{value:.*}", (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize)
        }
    }
}

/// A value with its unit.
pub fn quantity(value: f64, unit: &str) -> String {
    match unit {
        CHECKSUM => format!("{:08x}", value as u32),
        NANOSECONDS if value >= 1e9 => format!("{} s", digits(value / 1e9)),
        NANOSECONDS if value >= 1e6 => format!("{} ms", digits(value / 1e6)),
        NANOSECONDS if value >= 1e3 => format!("{} µs", digits(value / 1e3)),
        INSTRUCTIONS => format!("{value:.0} instr."),
        "" | PRINTED => digits(value),
        _ => format!("{} {unit}", digits(value)),
    }
}

/// The median, with its spread.
pub fn amount(metric: &Metric) -> String {
    let (median, (low, high)) = (metric.median(), metric.quartiles());
    let text = quantity(median, &metric.unit);
    if metric.is_starved() {
        text + " (starved)"
    } else if low < high && median != 0.0 {
        format!("{text} ±{:.0}%", 50.0 * (high - low) / median.abs())
    } else {
        text
    }
}

/// A ratio's parts, turned so that its number is at least 1.
struct Phrase {
    number: String,
    direction: &'static str,
    /// With a space before it, or empty.
    interval: String,
}

impl Phrase {
    /// `None` if the two values are equal.
    fn new(ratio: Ratio, unit: &str) -> Option<Self> {
        let [above, below] = match unit {
            NANOSECONDS => ["slower", "faster"],
            INSTRUCTIONS => ["more", "fewer"],
            _ => ["higher", "lower"],
        };
        let (ratio, direction) =
            if ratio.value < 1.0 { (ratio.inverse(), below) } else { (ratio, above) };
        let number = |value: f64| match value {
            10.0.. => format!("{value:.0}"),
            // A bound near 1 must show on which side of it it lies.
            1.1.. if ratio.value >= 1.5 => format!("{value:.1}"),
            _ if unit == INSTRUCTIONS => format!("{value:.3}"),
            _ => format!("{value:.2}"),
        };
        let interval =
            ratio.uncertainty().map(|(low, high)| format!(" ({}–{})", number(low), number(high)));
        (ratio.value > 1.0 + 1e-9 || interval.is_some()).then(|| Self {
            number: number(ratio.value),
            direction,
            interval: interval.unwrap_or_default(),
        })
    }
}

fn tilde(ratio: Ratio) -> &'static str {
    if ratio.straddles(1.0) { "~" } else { "" }
}

fn noise(ratio: Ratio) -> &'static str {
    if ratio.straddles(1.0) { ", within noise" } else { "" }
}

/// For a chart, which draws the interval: `2.1× faster`.
pub fn label(ratio: Ratio, unit: &str) -> String {
    let words = |it: Phrase| format!("{}{}× {}", tilde(ratio), it.number, it.direction);
    Phrase::new(ratio, unit).map_or("the same".into(), words)
}

/// For a table: `2.1× faster (1.8–2.5)`. Empty if there is no ratio to give.
pub fn cell(ratio: Result<Ratio, NoRatio>, unit: &str) -> String {
    match ratio {
        Ok(ratio) => {
            label(ratio, unit) + &Phrase::new(ratio, unit).map_or(String::new(), |it| it.interval)
        }
        Err(NoRatio::Starved) => STARVED.into(),
        Err(NoRatio::Undefined) => String::new(),
    }
}

/// For a summary: `2.1 times faster (1.8–2.5)`.
pub fn times(ratio: Ratio, unit: &str) -> String {
    Phrase::new(ratio, unit).map_or("the same".into(), |Phrase { number, direction, interval }| {
        let what = if unit == INSTRUCTIONS { " instructions" } else { "" };
        format!("{number} times {direction}{what}{interval}{}", noise(ratio))
    })
}

/// For a summary: `94% less (93 to 95)`.
pub fn percent(ratio: Ratio) -> String {
    let (sign, direction) = if ratio.value < 1.0 { (-1.0, "less") } else { (1.0, "more") };
    let change = |value: f64| sign * 100.0 * (value - 1.0);
    let number = |change: f64| format!("{change:.*}", usize::from(change.abs() < 9.95));
    let interval = ratio.uncertainty().map(|(low, high)| {
        let (one, other) = (change(low), change(high));
        format!(" ({} to {})", number(one.min(other)), number(one.max(other)))
    });
    let (change, interval) = (number(change(ratio.value)), interval.unwrap_or_default());
    format!("{change}% {direction}{interval}{}", noise(ratio))
}

/// `text` without the control characters by which a file or a program could steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(|it: char| it.is_control() && it != '\n' && it != '\t', "?")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ratio(value: f64, low: f64, high: f64) -> Ratio {
        Ratio { value, interval: Some((low, high)), boots: 3 }
    }

    #[test]
    fn a_ratio_always_says_its_direction() {
        let half = ratio(0.5, 0.4, 0.625);
        assert_eq!(cell(Ok(half), NANOSECONDS), "2.0× faster (1.6–2.5)");
        assert_eq!(cell(Ok(half.inverse()), NANOSECONDS), "2.0× slower (1.6–2.5)");
        assert_eq!(cell(Ok(ratio(1.1, 0.9, 1.3)), ""), "~1.10× higher (0.90–1.30)");
        assert_eq!(cell(Ok(ratio(1.02, 1.02, 1.02)), INSTRUCTIONS), "1.020× more");
        assert_eq!(cell(Ok(ratio(1.0, 1.0, 1.0)), INSTRUCTIONS), "the same");
        assert_eq!(times(half, NANOSECONDS), "2.0 times faster (1.6–2.5)");
        assert_eq!(percent(ratio(0.9, 0.7, 1.2)), "10% less (-20 to 30), within noise");
    }
}
