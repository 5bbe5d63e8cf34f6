//! Reads the JSON that `--json` saves. An error names the field that is damaged.
//!
//! Fields that the first release did not write may be absent. Its samples then count as those of
//! one boot, so its ratios have no interval.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::{Benchmark, Run, Side};
use crate::verbs::bench::json::FORMAT_VERSION;
use crate::verbs::bench::results::{Metric, Samples};

/// A value, and the way to it from the top of the document.
struct Field<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    fn get(&self, name: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self {
            value: &self.value[name],
            path: format!("{}{dot}{}", self.path, name.escape_debug()),
        }
    }

    fn expect<T>(&self, what: &str, found: Option<T>) -> Result<T> {
        found.ok_or_else(|| anyhow!("it is damaged: {} should be {what}", self.path))
    }

    fn text(&self) -> Result<String> {
        self.expect("text", self.value.as_str().map(String::from))
    }

    fn number(&self) -> Result<f64> {
        self.expect("a number", self.value.as_f64())
    }

    fn count(&self) -> Result<usize> {
        self.expect("a count", self.value.as_u64().and_then(|it| it.try_into().ok()))
    }

    fn flag(&self) -> Result<bool> {
        self.expect("true or false", self.value.as_bool())
    }

    /// `None` if the field is absent or null.
    fn optional<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        (!self.value.is_null()).then(|| read(self)).transpose()
    }

    fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.expect("a list", self.value.as_array())?.iter().enumerate();
        items
            .map(|(at, value)| read(&Self { value, path: format!("{}[{at}]", self.path) }))
            .collect()
    }

    fn optional_list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        self.optional(|it| it.list(read)).map(Option::unwrap_or_default)
    }

    /// The members of an optional object of texts, without those that are null.
    fn texts_by_name(&self) -> Result<Vec<(String, String)>> {
        let members = self.optional(|it| it.expect("an object", it.value.as_object()))?;
        let present = members.into_iter().flatten().filter(|(_, value)| !value.is_null());
        present.map(|(name, _)| Ok((name.clone(), self.get(name).text()?))).collect()
    }
}

/// The run that `document` holds.
pub fn run(document: &Value) -> Result<Run> {
    let version = document["format_version"].as_u64();
    let version = version.context("it is not a saved run: it has no format_version")?;
    ensure!(version <= FORMAT_VERSION.into(), "a later Pagoda wrote it, in format {version}");
    let top = Field { value: document, path: String::new() };
    let commit = top.get("commit").optional(Field::text)?.map(|it| ("commit".into(), it));
    Ok(Run {
        facts: commit.into_iter().chain(top.get("host").texts_by_name()?).collect(),
        is_unfinished: top.get("unfinished").optional(Field::flag)?.unwrap_or(false),
        benchmarks: top.get("benchmarks").list(benchmark)?,
    })
}

fn benchmark(object: &Field) -> Result<Benchmark> {
    Ok(Benchmark {
        name: object.get("name").text()?,
        group: object.get("group").text()?,
        title: object.get("title").text()?,
        origin: object.get("origin").text()?,
        machine: object.get("machine").text()?,
        skipped: object.get("skipped").list(Field::text)?,
        failed: object.get("failed").optional_list(Field::text)?,
        sides: object.get("sides").list(side)?,
    })
}

fn side(object: &Field) -> Result<Side> {
    let settings = object.get("settings").texts_by_name()?;
    let settings = Vec::from_iter(settings.iter().map(|(key, value)| format!("{key}={value}")));
    let host_waits = object.get("host_wait").optional_list(|it| it.optional(Field::number))?;
    let mut metrics = object.get("metrics").list(metric)?;
    metrics.iter_mut().for_each(|metric| metric.mark_starved(&host_waits));
    let label = object.get("label").text()?;
    Ok(Side { label, settings: settings.join(" "), host_waits, metrics })
}

fn metric(object: &Field) -> Result<Metric> {
    let (all, by_boot) = (object.get("samples"), object.get("samples_by_boot"));
    let samples = all.list(Field::number)?;
    all.expect("a list of at least one number", samples.first())?;
    let counts = by_boot.optional(|it| it.list(Field::count))?.unwrap_or(vec![samples.len()]);
    let total = counts.iter().try_fold(0, |sum: usize, &count| sum.checked_add(count));
    by_boot.expect("counts that add up to the samples", total.filter(|&it| it == samples.len()))?;
    let mut samples = samples.into_iter();
    let boot =
        |count| Samples { values: samples.by_ref().take(count).collect(), is_starved: false };
    Ok(Metric {
        name: object.get("name").text()?,
        unit: object.get("unit").text()?,
        is_part: object.get("part").optional(Field::flag)?.unwrap_or(false),
        boots: counts.into_iter().map(boot).collect(),
    })
}
