//! Which machine to model.

use pagoda_abi::settings::{Setting, parse_assignment};
use pagoda_base::Settings;

use crate::hardware::x86::Features;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chip {
    /// x86-64 with PCID and INVPCID.
    Invpcid,
    /// x86-64 with PCID alone.
    Pcid,
    /// x86-64 with neither.
    Untagged,
    Armv7,
    Aarch64,
}

impl Chip {
    pub const ALL: [Self; 5] =
        [Self::Invpcid, Self::Pcid, Self::Untagged, Self::Armv7, Self::Aarch64];

    /// Whether one CPU invalidates for all, so that tags are machine-wide.
    pub fn broadcasts(self) -> bool {
        !matches!(self, Self::Invpcid | Self::Pcid | Self::Untagged)
    }

    pub(crate) fn features(self) -> Features {
        Features { pcid: self != Self::Untagged, invpcid: self == Self::Invpcid }
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub chip: Chip,
    pub cpus: usize,
    pub frames: usize,
    /// `KEY=VALUE`, as on the kernel's command line.
    pub settings: Vec<&'static str>,
    /// Of 255 allocations, how many are refused.
    pub failures: u8,
    /// Of 255 chances, how often CPUs prefetch unasked, or act in the middle of another's call.
    pub mischief: u8,
    /// Whether file 0 starts with the clean pages of a source, as the host's files do, and not as a hole.
    pub has_source: bool,
}

impl Config {
    /// A machine with ample memory, where nothing happens by chance.
    pub fn new(chip: Chip, cpus: usize) -> Self {
        Self {
            chip,
            cpus,
            frames: 1024,
            settings: Vec::new(),
            failures: 0,
            mischief: 0,
            has_source: false,
        }
    }

    pub fn with(mut self, setting: &'static str) -> Self {
        self.settings.push(setting);
        self
    }

    pub(crate) fn settings(&self) -> Settings {
        let settings = Settings::default();
        self.settings
            .iter()
            .map(|text| parse(text))
            .for_each(|(key, value)| settings.set(key, value));
        settings
    }
}

pub(crate) fn parse(assignment: &str) -> (Setting, u32) {
    parse_assignment(assignment).unwrap_or_else(|error| panic!("{error}"))
}
