//! Counters and settings.

use alloc::format;
use alloc::string::ToString;

use pagoda_runtime::io::STDOUT;
use pagoda_runtime::vm::{self, Changes, Counter, Counters, Setting};

use super::processes::find;
use super::{about, require_pagoda};
use crate::table::Table;
use crate::{Failure, Outcome};

pub fn counters(arguments: &[&str]) -> Outcome {
    let of_process = |process| find(process).and_then(|pid| Counters::of(pid).map_err(about(pid)));
    let system = Counters::system()?;
    let is_known = |word| system.iter().any(|(name, _)| name.contains(word));
    let unknown = |word| Failure::Refused(format!("no counter has {word:?} in its name"));
    let (word, process) = match *arguments {
        [] => (None, None),
        [word] if is_known(word) => (Some(word), None),
        [process] if find(process).is_ok() => (None, Some(process)),
        [word, process] if is_known(word) => (Some(word), Some(process)),
        [word] | [word, _] => return Err(unknown(word)),
        _ => return Err(Failure::Usage),
    };
    let own = process.map(|it| require_pagoda().and_then(|()| of_process(it))).transpose()?;
    let mut table = Table::new(["COUNTER", "VALUE", "WHAT IT COUNTS"]);
    for (name, value) in own.as_ref().unwrap_or(&system).iter() {
        if word.map_or(value != 0, |word| name.contains(word)) {
            let counter = Counter::ALL.iter().find(|counter| counter.name() == name);
            table.push([name, &value.to_string(), counter.map_or("", |it| it.meaning())]);
        }
    }
    Ok(table.print()?)
}

pub fn set(arguments: &[&str]) -> Outcome {
    require_pagoda()?;
    let named = |key| Setting::from_key(key).map_err(|error| Failure::Refused(error.to_string()));
    match *arguments {
        [] => show(Setting::ALL),
        [both] if let Some((key, value)) = both.split_once('=') => change(named(key)?, value),
        [key] => {
            let setting = named(key)?;
            show(&[setting])?;
            Ok(writeln!(STDOUT, "\n{key}: {}", setting.meaning())?)
        }
        [key, value] => change(named(key)?, value),
        _ => Err(Failure::Usage),
    }
}

fn show(settings: &[Setting]) -> Outcome {
    let mut table = Table::new(["KEY", "VALUE", "CHANGES", "VALID VALUES"]);
    for &setting in settings {
        let changes = if setting.changes() == Changes::AtBoot { "at boot" } else { "any time" };
        table.push([setting.key(), &vm::get(setting)?, changes, &setting.values().to_string()]);
    }
    Ok(table.print()?)
}

fn change(setting: Setting, value: &str) -> Outcome {
    let key = setting.key();
    setting.parse(value).map_err(|error| Failure::Refused(error.to_string()))?;
    if setting.changes() == Changes::AtBoot {
        let how = format!("{key} changes only at boot: pagoda run --set {key}={value}");
        return Err(Failure::Refused(how));
    }
    vm::set(setting, value).map_err(|error| Failure::Failed(format!("{key}: {error}")))
}
