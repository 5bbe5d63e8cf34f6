//! The results as JUnit XML, where a broken set-up is an `error` and anything else a `failure`.

use super::{Report, Totals, Verdict};

pub fn document(reports: &[Report]) -> String {
    let Totals { failed, broken, skipped, .. } = Totals::of(reports);
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
         <testsuite name=\"pagoda\" tests=\"{}\" failures=\"{failed}\" errors=\"{broken}\" \
         skipped=\"{skipped}\">\n\
         {}</testsuite>\n</testsuites>\n",
        reports.len(),
        String::from_iter(reports.iter().map(case)),
    )
}

fn case(report: &Report) -> String {
    let (class, name) = report.name.rsplit_once("::").unwrap_or(("", &report.name));
    let (class, name, seconds) = (escape(class), escape(name), report.time.as_secs_f32());
    let seed = if report.seed == 0 { String::new() } else { format!(" [seed {}]", report.seed) };
    let element = |tag, why| {
        let log = format!("{}\nreproduce with: {}", report.log, report.reproduction());
        let log = if report.log.is_empty() { "" } else { &log };
        format!("<{tag} message=\"{}\">{}</{tag}>", escape(why), escape(log))
    };
    let body = match &report.verdict {
        Verdict::Passed => String::new(),
        Verdict::Skipped(why) => format!("<skipped message=\"{}\"/>", escape(why)),
        Verdict::Failed(why) => element("failure", why),
        Verdict::Broken(why) => element("error", why),
    };
    format!(
        "<testcase classname=\"{class}\" name=\"{name}{seed}\" time=\"{seconds:.3}\">\
         {body}</testcase>\n"
    )
}

fn escape(text: &str) -> String {
    let escaped = |character| match character {
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '"' => "&quot;".into(),
        // XML has no way to hold these.
        '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}' => {
            char::escape_default(character).to_string()
        }
        _ => character.to_string(),
    };
    text.chars().map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_stays_text() {
        let report = Report {
            log: "</failure>&\x1b".into(),
            ..Report::new("a::\"b\"", Verdict::Failed("<".into()))
        };
        let xml = document(&[report]);
        assert!(xml.contains(r#"tests="1" failures="1" errors="0" skipped="0""#), "{xml}");
        assert!(xml.contains(r#"classname="a" name="&quot;b&quot;""#), "{xml}");
        assert!(xml.contains(r#"<failure message="&lt;">&lt;/failure&gt;&amp;\u{1b}"#), "{xml}");
    }
}
