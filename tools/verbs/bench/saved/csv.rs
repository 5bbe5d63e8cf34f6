//! A run as CSV: a row for each metric of each side.

use super::Run;
use crate::verbs::bench::statistics::Ratio;

const HEADER: &str = "group,benchmark,title,origin,machine,side,settings,metric,unit,\
                      median,lower_quartile,upper_quartile,samples,\
                      starved,ratio,ratio_low,ratio_high,pairs\n";

fn field(text: &str) -> String {
    // A spreadsheet would run it as a formula.
    let mark = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    match text.contains([',', '"', '\n', '\r']) {
        true => format!("\"{mark}{}\"", text.replace('"', "\"\"")),
        false => format!("{mark}{text}"),
    }
}

/// The ratio, its interval and its number of pairs. What there is not is left empty.
fn ratio_fields(ratio: Option<Ratio>) -> String {
    let Some(Ratio { value, interval, boots }) = ratio else { return ",,,".into() };
    let interval = interval.map_or(",".into(), |(low, high)| format!("{low},{high}"));
    format!("{value},{interval},{boots}")
}

pub fn table(run: &Run) -> String {
    let mut text = String::from(HEADER);
    for it in &run.benchmarks {
        for (at, side) in it.sides.iter().enumerate() {
            for metric in &side.metrics {
                let place = [&it.group, &it.name, &it.title, &it.origin, &it.machine];
                let what = [&side.label, &side.settings, &metric.name, &metric.unit];
                let words = Vec::from_iter(place.into_iter().chain(what).map(|it| field(it)));
                let (median, (low, high)) = (metric.median(), metric.quartiles());
                text += &format!("{},{median},{low},{high},", words.join(","));
                text += &format!("{},{},", metric.usable_samples().len(), metric.is_starved());
                text += &format!("{}\n", ratio_fields(it.ratio(at, &metric.name).ok()));
            }
        }
    }
    text
}
