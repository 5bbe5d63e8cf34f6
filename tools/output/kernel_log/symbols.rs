//! Turns the kernel's addresses, such as those of a backtrace, into functions and source lines.

use std::cell::RefCell;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use regex_lite::Regex;

use super::{BACKTRACE, WAS_AT};
use crate::root;

/// `line` as it is, or a backtrace with the function and source line of each address.
pub fn symbolise(line: String, kernel: &Path) -> String {
    thread_local! {
        /// A panic has a line for each CPU.
        static LOADED: RefCell<Option<(PathBuf, Symbols)>> = const { RefCell::new(None) };
    }
    let marks = [BACKTRACE, WAS_AT].into_iter().filter(|_| line.contains("pagoda: "));
    let Some(end) = marks.filter_map(|mark| Some(line.find(mark)? + mark.len())).min() else {
        return line;
    };
    let (heading, addresses) = line.split_at(end);
    LOADED.with_borrow_mut(|loaded| {
        if loaded.as_ref().is_none_or(|(path, _)| path != kernel) {
            *loaded = Symbols::load(kernel).map(|symbols| (kernel.into(), symbols));
        }
        let Some((_, symbols)) = loaded else { return line.clone() };
        let mut text = heading.to_owned();
        for (at, word) in addresses.split_whitespace().enumerate() {
            let address =
                u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap_or_default();
            // A return address is just past its call.
            let is_return = at > 0 || heading.ends_with(BACKTRACE);
            let places = symbols.places(address.saturating_sub(is_return.into()));
            if places.is_empty() {
                let _ = write!(text, "\n  {word}");
            }
            for place in places {
                let _ = write!(text, "\n  {word} {place}");
            }
        }
        text
    })
}

/// A kernel's debugging information.
pub struct Symbols(Loader);

impl Symbols {
    pub fn load(kernel: &Path) -> Option<Self> {
        Loader::new(kernel).ok().map(Self)
    }

    /// The function at `address`, then each that it was inlined into.
    fn places(&self, address: u64) -> Vec<String> {
        let mut places = Vec::new();
        if let Ok(mut frames) = self.0.find_frames(address) {
            while let Ok(Some(frame)) = frames.next() {
                let function = frame.function.as_ref().and_then(|name| name.demangle().ok());
                let mut place = function.unwrap_or("?".into()).into_owned();
                if let Some(addr2line::Location { file: Some(file), line, .. }) = frame.location {
                    let file = Path::new(file).strip_prefix(root()).unwrap_or(Path::new(file));
                    let _ = write!(place, " at {}:{}", file.display(), line.unwrap_or(0));
                }
                places.push(place);
            }
        }
        if places.is_empty() {
            let symbol = self.0.find_symbol(address);
            places.extend(symbol.map(|it| addr2line::demangle_auto(it.into(), None).into_owned()));
        }
        places
    }

    /// The innermost place at `address` that is the kernel's own. A store is nearly always inlined
    /// from a library's atomic or lock, which says nothing of what it is for.
    pub fn own_place(&self, address: u64) -> Option<String> {
        let places = self.places(address);
        let is_own =
            |place: &String| [" at kernel/", " at arch/"].iter().any(|it| place.contains(it));
        let innermost = places.iter().position(is_own).or(places.len().checked_sub(1))?;
        let generics = Regex::new("<.*> at ").expect("a valid pattern");
        Some(generics.replace(&places[innermost], " at ").into())
    }
}
