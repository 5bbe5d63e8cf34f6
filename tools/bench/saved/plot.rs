//! Horizontal bars, as SVG.

use crate::markup::escape;

const ROW: f64 = 22.0;
/// About the width of a letter.
const LETTER: f64 = 6.8;
const BARS: f64 = 260.0;

pub struct Bar {
    pub label: String,
    pub value: f64,
    /// A whisker's ends: the quartiles, or twice a target.
    pub whisker: (f64, f64),
    pub note: String,
    pub colour: &'static str,
}

#[derive(Clone, Copy)]
pub enum Scale {
    /// From zero.
    Linear,
    /// Of ratios, so bars start at one and may point left.
    Logarithmic,
}

pub fn bars(caption: &str, bars: &[Bar], scale: Scale) -> String {
    let measure = |value: f64| {
        let measured = if let Scale::Logarithmic = scale { value.ln() } else { value };
        if measured.is_finite() { measured } else { 0.0 }
    };
    let values = bars.iter().flat_map(|it| [it.value, it.whisker.0, it.whisker.1]).map(measure);
    let (least, most) = values.fold((0.0, 1e-9), |(a, b), it| (it.min(a), it.max(b)));
    let width_of = |text: &str| LETTER * text.chars().count() as f64;
    let widest = |text: fn(&Bar) -> &str| bars.iter().map(text).map(width_of).fold(0.0, f64::max);
    let left = widest(|bar| &bar.label) + 16.0;
    let place = |measured: f64| left + BARS * (measured - least) / (most - least);
    let (axis, notes) = (place(0.0), left + BARS + 10.0);
    let width = (notes + widest(|bar| &bar.note)).max(width_of(caption)) + 16.0;
    let height = ROW * (bars.len() as f64 + 1.5);

    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width:.0}" viewBox="0 0 {width:.0} {height:.0}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/><text x="8" y="16" font-weight="bold">{}</text>
"#,
        escape(caption)
    );
    for (row, bar) in bars.iter().enumerate() {
        let (top, end) = (ROW * (row + 1) as f64 + 6.0, place(measure(bar.value)));
        let [from, to] = [bar.whisker.0, bar.whisker.1].map(|it| place(measure(it)));
        svg += &format!(
            r#"<text x="{:.0}" y="{line}" text-anchor="end">{}</text><rect x="{:.1}" y="{top}" width="{:.1}" height="14" fill="{}"/><path d="M{from:.1} {top}v14m0 -7H{to:.1}m0 -7v14" stroke="black"/><text x="{notes:.0}" y="{line}">{}</text>
"#,
            left - 8.0,
            escape(&bar.label),
            axis.min(end),
            (end - axis).abs(),
            bar.colour,
            escape(&bar.note),
            line = top + 11.0,
        );
    }
    svg + &format!("<path d=\"M{axis:.1} 24V{:.0}\" stroke=\"gray\"/></svg>\n", height - 6.0)
}
