//! Checks that every relative link in the manual and the labs leads to a file or folder that exists.

use std::fs;
use std::path::{Path, PathBuf};

/// The Markdown files at or under each of `pending`.
fn pages(mut pending: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut found = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            found.push(path);
        }
    }
    found
}

/// The path of each relative link or image in `text`, without its `#fragment`. Code is skipped.
fn relative_links(text: &str) -> Vec<&str> {
    let mut links = Vec::new();
    for outside_blocks in text.split("```").step_by(2) {
        for prose in outside_blocks.split('`').step_by(2) {
            for rest in prose.split("](").skip(1) {
                let path = rest.split([')', '#', ' ']).next().unwrap();
                if !path.is_empty() && !path.contains(':') {
                    links.push(path);
                }
            }
        }
    }
    links
}

#[test]
fn only_relative_links_outside_code_are_checked() {
    let links = "[a](a.md#top), [`b`](../b.rs), ![c](c.svg), [d](#d), [e](https://example.org)";
    assert_eq!(relative_links(links), ["a.md", "../b.rs", "c.svg"]);
    assert_eq!(relative_links("`f[0](x)`\n```\ng[0](y)\n```\n[h](h.md)"), ["h.md"]);
}

#[test]
fn every_relative_link_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let places = ["README.md", "CHANGELOG.md", "docs", "labs"].map(|name| root.join(name));
    assert!(places.iter().all(|place| place.exists()), "the manual has moved");
    let mut broken = Vec::new();
    for page in pages(places.into()) {
        let text = fs::read_to_string(&page).unwrap();
        for link in relative_links(&text) {
            if !page.parent().unwrap().join(link).exists() {
                broken.push(format!("{}: {link}", page.strip_prefix(&root).unwrap().display()));
            }
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}
