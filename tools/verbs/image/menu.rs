//! An image's menu entries, each with its kernel's command line.

use anyhow::{Result, bail};
use pagoda_abi::settings::Setting;

use crate::machine;
use crate::machine::loader::Entry;
use crate::options::{Assignment, Options};
use crate::verbs::bench::sweep::Sweep;

pub fn entries(options: &Options, sweep: Option<&Sweep>) -> Result<Vec<Entry>> {
    if options.kernel.is_linux() {
        return Ok(vec![Entry {
            title: "Linux".into(),
            command_line: linux_command_line(options)?,
        }]);
    }
    let entry = |(at, extra): (usize, &Vec<Assignment>)| {
        let settings = [&options.settings[..], extra].concat();
        let words = String::from_iter(extra.iter().map(|it| format!(" {it}")));
        let command_line = machine::settings(&Options { settings, ..options.clone() });
        Entry { title: format!("Pagoda {}{words}", at + 1), command_line }
    };
    let plain = [Vec::new()];
    Ok(sweep.map_or(&plain[..], |it| &it.boots).iter().enumerate().map(entry).collect())
}

/// Linux's log shares the line with the records, so it is kept to emergencies.
fn linux_command_line(options: &Options) -> Result<String> {
    let (console, baseline) = (machine::console(options), machine::linux_parameters(options));
    let mut line = format!("console=tty0 console={console} loglevel=1 no5lvl {baseline} ");
    line += machine::LINUX_ON_HARDWARE;
    for given in machine::settings(options).split_whitespace() {
        match given.parse().map_err(anyhow::Error::msg)? {
            Assignment(Setting::Console | Setting::Huge, _) => {}
            Assignment(Setting::MaxCpus, _) => line += &format!(" {given}"),
            _ if ["smt=on", "panic=halt"].contains(&given) => {}
            _ if given == "smt=off" => line += " nosmt",
            _ if given == "panic=reboot" => line += " panic=-1",
            Assignment(Setting::Deadline, _) => bail!("Linux has no deadline for --timeout to set"),
            _ => bail!(
                "Linux has nothing like {given}; it takes console, huge, maxcpus, smt and panic=reboot|halt"
            ),
        }
    }
    Ok(line)
}
