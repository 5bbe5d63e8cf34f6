//! The events of a trace. The kernel keeps them as [`Record`]s, and the command writes them out.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::counters::Counter;

#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Record {
    /// Nanoseconds since boot.
    pub time: u64,
    /// The address space that it concerns, or 0.
    pub space: u32,
    pub cpu: u16,
    kind: u16,
    words: [u64; 3],
}

macro_rules! events {
    ($($variant:ident $name:literal { $($field:ident: $type:ty),* } $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Event {
            $(#[doc = $meaning] $variant { $($field: $type),* },)*
        }

        enum Kind {
            $($variant,)*
        }

        impl Event {
            /// Each event's name, fields and meaning.
            pub const REFERENCE: &[(&str, &[&str], &str)] =
                &[$(($name, &[$(stringify!($field)),*], $meaning)),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }

            pub fn for_each_field(self, mut visit: impl FnMut(&'static str, Value)) {
                match self {
                    $(Self::$variant { $($field),* } => {
                        $(visit(stringify!($field), $field.value());)*
                    })*
                }
            }
        }

        impl Record {
            pub fn new(time: u64, cpu: usize, space: u64, event: Event) -> Self {
                let mut words = heapless::Vec::new();
                let kind = match event {
                    $(Event::$variant { $($field),* } => {
                        $($field.put(&mut words);)*
                        Kind::$variant
                    })*
                };
                let words = core::array::from_fn(|at| words.get(at).copied().unwrap_or(0));
                Self { time, space: space as u32, cpu: cpu as u16, kind: kind as u16, words }
            }

            pub fn event(&self) -> Option<Event> {
                let words = &mut self.words.into_iter();
                $(if self.kind == Kind::$variant as u16 {
                    return Some(Event::$variant { $($field: Field::get(words)?),* });
                })*
                None
            }
        }
    };
}

events! {
    Switch "switch" { kept: bool } "the CPU entered an address space, and kept its TLB entries or not",
    Leave "leave" {} "the CPU left it, to idle or to run a kernel thread",
    Fault "fault" { address: usize, write: bool } "a page fault",
    Unmap "unmap" { address: usize, pages: usize } "`munmap`, or a shrinking `brk`",
    Defer "epoch" { version: u64, pages: usize } "a change was left to an epoch, which holds so many frames",
    Sweep "sweep" { from: u64, to: u64 } "the CPU's TLB caught up from one version to another",
    Tick "tick" {} "a timer interrupt stopped user code",
    Interrupt "interrupt" { target: usize, cause: Counter } "a shootdown was sent to another CPU",
    Interrupted "interrupted" {} "one arrived while user code ran",
    Broadcast "broadcast" { version: u64 } "ARM's invalidation of every CPU, in place of interrupts",
    Reclaim "reclaim" { version: u64, pages: usize } "an epoch ended, and its frames were freed",
    Evict "evict" { address: usize, pages: usize, direct: bool } "pages of the leaf table over that address went to swap",
    SwapIn "swap_in" { address: usize, pages: usize } "pages came back",
    Fork "fork" { child: u64, tables: u64 } "a new address space shares so many leaf tables",
    Unshare "unshare" { address: usize, entries: u64 } "a shared table was replaced by a copy",
    Reserve "reserve" { address: usize } "a group of frames was reserved",
    Release "release" { pages: usize } "a reservation ended, with so many frames unused",
    Miss "miss" { address: usize } "a miss went to its region's translator",
    Survey "survey" {} "the map of memory was taken, which held this CPU up",
    Name "name" { pid: u32, name: [u8; 16] } "the process that an address space belongs to",
    Dropped "dropped" { events: u64 } "so many of the CPU's oldest events were overwritten",
    Frames "frames" { first: usize, count: usize, owner: Owner } "a run of the map of memory",
    Huge "huge" { address: usize, promoted: bool } "a huge page was made: by one fault, or from small pages in place",
    Split "split" { address: usize } "a huge page became small ones",
}

macro_rules! owners {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        /// What a frame is used for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Owner {
            $(#[doc = $meaning] $variant,)*
        }

        impl Owner {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub const fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            pub const fn meaning(self) -> &'static str {
                [$($meaning),*][self as usize]
            }
        }
    };
}

owners! {
    Absent "absent" "not RAM that the kernel manages",
    Free "free" "free",
    Kernel "kernel" "the kernel's own, and files that nothing maps",
    File "file" "mapped files and shared memory",
    Anonymous "anonymous" "private pages",
    CopyOnWrite "copy_on_write" "private pages that several processes map",
    Table "table" "page tables",
    SharedTable "shared_table" "page tables that several processes share",
    Reserved "reserved" "reserved, and not yet touched",
    Quarantined "quarantined" "unmapped, and waiting for an epoch to end",
    Granted "granted" "granted to a token",
    Huge "huge" "private huge pages",
}

/// A field, for showing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Number(u64),
    Flag(bool),
    Word(&'static str),
    /// Padded with zeros.
    Text([u8; 16]),
}

type Words = heapless::Vec<u64, 3>;

trait Field: Sized {
    fn put(self, words: &mut Words);
    fn get(words: &mut impl Iterator<Item = u64>) -> Option<Self>;
    fn value(self) -> Value;
}

macro_rules! one_word_fields {
    ($($type:ty: $from_word:expr, $value:expr;)*) => {$(
        impl Field for $type {
            fn put(self, words: &mut Words) {
                words.extend([self as u64]);
            }

            fn get(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
                words.next().and_then($from_word)
            }

            fn value(self) -> Value {
                $value(self)
            }
        }
    )*};
}

one_word_fields! {
    u64: Some, Value::Number;
    u32: |word| word.try_into().ok(), |it| Value::Number(u64::from(it));
    usize: |word| word.try_into().ok(), |it| Value::Number(it as u64);
    bool: |word| Some(word != 0), Value::Flag;
    Counter: |word| Counter::ALL.get(word as usize).copied(), |it| Value::Word(Counter::name(it));
    Owner: |word| Owner::ALL.get(word as usize).copied(), |it| Value::Word(Owner::name(it));
}

impl Field for [u8; 16] {
    fn put(self, words: &mut Words) {
        words.extend::<[u64; 2]>(zerocopy::transmute!(self));
    }

    fn get(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
        let pair = [words.next()?, words.next()?];
        Some(zerocopy::transmute!(pair))
    }

    fn value(self) -> Value {
        Value::Text(self)
    }
}
