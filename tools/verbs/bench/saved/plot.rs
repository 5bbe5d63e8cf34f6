//! Horizontal bars as SVG, and the pieces that the chart shares with them.

use crate::output::markup::escape;

pub const OURS: &str = "#1f6fb2";
pub const BASELINE: &str = "#a6b8c7";
pub const LINUX: &str = "#e39b2d";
pub const LINUX_HUGE: &str = "#8e5bb5";
/// About the width of a letter.
pub const LETTER: f64 = 6.8;

const ROW: f64 = 19.0;
/// The widths of a plot's three columns. They are fixed, so that plots line up down the page.
const LABELS: f64 = 170.0;
const BARS: f64 = 380.0;
const NOTES: f64 = 370.0;

pub struct Bar {
    pub label: String,
    pub value: f64,
    pub quartiles: (f64, f64),
    pub note: String,
    pub colour: &'static str,
}

/// One metric's bars, a side each.
pub struct Cluster {
    pub caption: String,
    pub bars: Vec<Bar>,
}

/// A whole SVG image on white, which holds `content`.
pub fn document(width: f64, height: f64, content: &str) -> String {
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width:.0}" viewBox="0 0 {width:.0} {height:.0}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{content}</svg>
"#
    )
}

/// `words` are escaped, and `attributes` are markup.
pub fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" {attributes}>{}</text>"#, escape(words))
}

/// A horizontal line with a short stroke across each end.
pub fn whisker(from: f64, to: f64, y: f64) -> String {
    format!(
        r#"<path d="M{from:.1} {y:.1}m0 -3v6m0 -3H{to:.1}m0 -3v6" stroke="black" fill="none"/>"#
    )
}

/// All the clusters on one linear scale, from zero to `most`.
pub fn clusters(clusters: &[Cluster], most: f64) -> String {
    let length = |value: f64| {
        let share = value / most;
        if share.is_finite() { BARS * share.clamp(0.0, 1.0) } else { 0.0 }
    };
    let (mut svg, mut top) = (String::new(), 0.0);
    for cluster in clusters {
        svg += &text(0.0, top + 15.0, r#"font-weight="bold""#, &cluster.caption);
        top += ROW + 2.0;
        let height = ROW * cluster.bars.len() as f64;
        svg += &format!(r#"<path d="M{LABELS} {top}v{height}" stroke="gray"/>"#);
        for Bar { label, value, quartiles: (low, high), note, colour } in &cluster.bars {
            svg += &text(LABELS - 8.0, top + 13.0, r#"text-anchor="end""#, label);
            let (y, width) = (top + 3.0, length(*value));
            svg += &format!(
                r#"<rect x="{LABELS}" y="{y}" width="{width:.1}" height="13" fill="{colour}"/>"#
            );
            if low < high {
                svg += &whisker(LABELS + length(*low), LABELS + length(*high), top + 9.5);
            }
            svg += &(text(LABELS + BARS + 10.0, top + 13.0, "", note) + "\n");
            top += ROW;
        }
    }
    document(LABELS + BARS + NOTES, top + 4.0, &svg)
}
