//! The comparison with Linux as one SVG chart, which the README shows.
//!
//! Each operation is a row across three panels: what the mechanisms give, what a smaller kernel
//! gives, and both together. The scale is logarithmic and the same in all three, so the first two
//! bars of a row add up to the third.

use super::plot::{self, LETTER, LINUX, LINUX_HUGE, OURS};
use super::races::{Lap, Race};
use crate::output::markup::escape;
use crate::verbs::bench::statistics::{NoRatio, Ratio};
use crate::verbs::bench::words;

/// The width that the bars of all three panels share.
const BARS: f64 = 390.0;
/// The width of the words beside a panel's bars.
const WORDS: f64 = 100.0;
const NARROWEST_PANEL: f64 = 170.0;
const TOP: f64 = 104.0;
const ROW: f64 = 28.0;
const BAR: f64 = 10.0;
const LOSS: &str = "#b3261e";

struct Panel {
    title: [&'static str; 2],
    /// A race's bars, each with its colour.
    laps: fn(&Race) -> Vec<(Lap, &'static str)>,
}

const PANELS: [Panel; 3] = [
    Panel {
        title: ["What the mechanisms give", "Pagoda on, against off"],
        laps: |race| vec![(race.mechanisms, OURS)],
    },
    Panel {
        title: ["What a smaller kernel gives", "Pagoda off, against Linux"],
        laps: |race| race.kernel.into_iter().zip([LINUX, LINUX_HUGE]).collect(),
    },
    Panel {
        title: ["Both together", "Pagoda on, against Linux"],
        laps: |race| race.together.into_iter().zip([LINUX, LINUX_HUGE]).collect(),
    },
];

/// How far a cost ratio's bar reaches to the right.
fn gain(cost: f64) -> f64 {
    -cost.ln()
}

/// Where a panel is, and the gains that its two edges stand for.
struct Axis {
    left: f64,
    range: (f64, f64),
    pixels_per_gain: f64,
}

impl Axis {
    /// An interval that reaches beyond the panel is cut at its edge.
    fn place(&self, gain: f64) -> f64 {
        self.left + self.pixels_per_gain * (gain.clamp(self.range.0, self.range.1) - self.range.0)
    }

    fn right(&self) -> f64 {
        self.place(self.range.1)
    }

    fn bar(&self, ratio: Ratio, unit: &str, middle: f64, colour: &str) -> String {
        let (zero, end) = (self.place(0.0), self.place(gain(ratio.value)));
        let is_noise = ratio.straddles(1.0);
        let mut svg = format!(
            r#"<rect x="{:.1}" y="{:.1}" width="{:.1}" height="{BAR}" fill="{colour}" opacity="{}"/>"#,
            zero.min(end),
            middle - BAR / 2.0,
            (end - zero).abs(),
            if is_noise { 0.45 } else { 1.0 },
        );
        if let Some((low, high)) = ratio.uncertainty() {
            svg += &plot::whisker(self.place(gain(high)), self.place(gain(low)), middle);
        }
        let ink = match ratio.value > 1.0 {
            _ if is_noise => "#666",
            true => LOSS,
            false => "black",
        };
        svg + &self.words(&words::label(ratio, unit), middle, ink)
    }

    fn words(&self, words: &str, middle: f64, ink: &str) -> String {
        let style = format!(r#"font-size="11" fill="{ink}""#);
        plot::text(self.right() + 6.0, middle + 4.0, &style, words)
    }
}

/// The least and the most gain in a panel, with some room for intervals.
fn range(panel: &Panel, races: &[Race]) -> (f64, f64) {
    let ratios = races.iter().flat_map(panel.laps).filter_map(|(lap, _)| lap?.ok());
    let gains = ratios.map(|ratio| gain(ratio.value)).filter(|gain| gain.is_finite());
    let (least, most) = gains.fold((0.0, 0.0), |(a, b), it| (it.min(a), it.max(b)));
    (least - 0.3, most + 0.3)
}

fn draw(panel: &Panel, axis: &Axis, races: &[Race], bottom: f64) -> String {
    let mut svg = plot::text(axis.left, TOP - 22.0, r#"font-weight="bold""#, panel.title[0]);
    svg += &plot::text(axis.left, TOP - 7.0, r##"fill="#555""##, panel.title[1]);
    for (row, race) in races.iter().enumerate() {
        let laps = (panel.laps)(race).into_iter().filter_map(|(lap, colour)| Some((lap?, colour)));
        let laps = Vec::from_iter(laps);
        for (at, &(lap, colour)) in laps.iter().enumerate() {
            let offset = (at as f64 - (laps.len() - 1) as f64 / 2.0) * (BAR + 2.0);
            let middle = TOP + ROW * (row as f64 + 0.5) + offset;
            svg += &match lap {
                Ok(ratio) => axis.bar(ratio, race.unit, middle, colour),
                Err(NoRatio::Starved) => axis.words("busy host", middle, "#666"),
                Err(NoRatio::Undefined) => String::new(),
            };
        }
        svg += "\n";
    }
    svg + &format!("<path d=\"M{:.1} {TOP}V{bottom}\" stroke=\"#444\"/>\n", axis.place(0.0))
}

/// The colours of the Linux sides that the races have.
fn legend(races: &[Race]) -> String {
    let small = match &*races[0].linux.label {
        "Linux" => "against Linux with 4 KiB pages".into(),
        label => format!("against {label}"),
    };
    let has_huge = races.iter().any(|race| race.together[1].is_some());
    let huge = has_huge.then(|| (LINUX_HUGE, "against Linux with huge pages".into()));
    let entries = [(LINUX, small)].into_iter().chain(huge).zip([8.0, 240.0]);
    String::from_iter(entries.map(|((colour, label), left): ((_, String), f64)| {
        format!(r#"<rect x="{left}" y="46" width="14" height="{BAR}" fill="{colour}"/>"#)
            + &plot::text(left + 20.0, 55.0, "", &label)
    }))
}

/// The chart of a run. `None` if nothing in it was compared with Linux.
pub fn against_linux(run: &super::Run) -> Option<String> {
    let races = super::races::races(run);
    let title = format!("Pagoda against Linux ({})", races.first()?.benchmark.origin);
    let longest = races.iter().map(|race| race.name.chars().count()).max()?;
    let (names, bottom) = (LETTER * longest as f64 + 8.0, TOP + ROW * races.len() as f64);

    let mut svg = plot::text(8.0, 18.0, r#"font-weight="bold" font-size="14""#, &title);
    let key = "Bars to the right are wins, on a logarithmic scale. Whiskers are 95% confidence \
               intervals, and ~ marks a difference within noise.";
    svg += &(plot::text(8.0, 36.0, r##"fill="#555""##, key) + &legend(&races));
    for (row, race) in races.iter().enumerate() {
        let top = TOP + ROW * row as f64;
        if row % 2 == 0 {
            svg += &format!(r##"<rect y="{top}" width="100%" height="{ROW}" fill="#f3f4f6"/>"##);
        }
        svg += &plot::text(8.0, top + ROW / 2.0 + 4.0, "", &race.name);
    }
    let ranges = PANELS.each_ref().map(|panel| range(panel, &races));
    let pixels_per_gain = BARS / ranges.iter().map(|(least, most)| most - least).sum::<f64>();
    let mut left = names;
    for (panel, range) in PANELS.iter().zip(ranges) {
        let axis = Axis { left, range, pixels_per_gain };
        svg += &draw(panel, &axis, &races, bottom);
        left = (axis.right() + WORDS).max(left + NARROWEST_PANEL + 20.0);
    }
    Some(plot::document(left, bottom + 6.0, &format!("<title>{}</title>{svg}", escape(&title))))
}
