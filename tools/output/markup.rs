//! What the command's pages have in common.

pub const STYLE: &str = "\
body { font: 15px/1.45 sans-serif; color: #1a1a1a; background: white; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2 { border-bottom: 2px solid #ddd; margin-top: 3rem } h3 { margin: 2rem 0 0 } h3 + p { margin-top: .2rem; color: #555 }
svg { display: block; max-width: 100%; margin: .4rem 0 }
.wide { overflow-x: auto } table { border-collapse: collapse; margin: .6rem 0 }
th, td { padding: .2rem .8rem .2rem 0; text-align: left; border-bottom: 1px solid #e5e5e5 }
";

pub fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace(char::is_control, " ")
}

/// Cells are markup.
pub fn table(header: &[String], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows = rows.into_iter().map(|row| format!("<tr><td>{}</td></tr>\n", row.join("</td><td>")));
    match String::from_iter(rows) {
        rows if rows.is_empty() => rows,
        rows => format!(
            "<div class=\"wide\"><table><tr><th>{}</th></tr>\n{rows}</table></div>\n",
            header.join("</th><th>")
        ),
    }
}
