//! Sorts a captured serial log into boots, and each boot's records into runs of a program.

use pagoda_wire::record::{self, Kind, Record, Unreadable};

use crate::output::kernel_log::{KernelLog, Verdict, plain_text};

/// The kernel's first line, and those with which a port can end a boot before it.
const OPENINGS: [&str; 3] = ["pagoda: version ", "pagoda: cannot start: ", "pagoda: panic: "];

#[derive(Default)]
pub struct Run {
    /// What the job says about it, in a sweep.
    pub step: Vec<u8>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub counters: Vec<u8>,
    pub unsupported: Vec<u8>,
    /// Its last record: the kind, and the number in it.
    pub end: Option<(Kind, u8)>,
    pub is_damaged: bool,
}

#[derive(Default)]
pub struct Boot {
    /// `KEY=VALUE` words.
    facts: String,
    pub runs: Vec<Run>,
    pub has_ended: bool,
    /// All that is not a record, up to the verdict.
    pub messages: Vec<String>,
    pub verdict: Option<Verdict>,
    /// The first thing that was wrong with its records.
    pub damage: Option<String>,
    /// The user says that it ran on real CPUs.
    pub is_vouched_for: bool,
    judge: KernelLog,
    next_sequence: u32,
}

impl Boot {
    pub fn fact(&self, key: &str) -> Option<&str> {
        self.facts.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// Whether the image said that its kernel is Linux, at its best or stock.
    pub fn is_linux(&self) -> bool {
        matches!(self.fact("kernel"), Some("linux" | "linux-stock"))
    }

    /// The rest of the first message that holds `start`.
    pub fn message(&self, start: &str) -> Option<&str> {
        self.messages.iter().find_map(|line| Some(line.split_once(start)?.1))
    }

    fn is_over(&self) -> bool {
        self.verdict.is_some() || self.has_ended && self.is_linux()
    }

    fn open_run(&mut self) -> &mut Run {
        if self.runs.last().is_none_or(|run| run.end.is_some()) {
            self.runs.push(Run::default());
        }
        self.runs.last_mut().expect("just made sure")
    }

    fn spoil(&mut self, why: String) {
        self.damage.get_or_insert(why);
        self.open_run().is_damaged = true;
    }

    fn take(&mut self, record: Record, line: usize) {
        if record.sequence != self.next_sequence {
            self.spoil(format!("records are missing or repeated before line {line}"));
        }
        self.next_sequence = record.sequence.wrapping_add(1);
        let payload = Vec::from_iter(record.payload());
        match record.kind {
            Kind::Begin => self.facts += &plain_text(&payload),
            Kind::End => self.has_ended = true,
            Kind::Step => self.open_run().step.extend(payload),
            Kind::Stdout => self.open_run().stdout.extend(payload),
            Kind::Stderr => self.open_run().stderr.extend(payload),
            Kind::Counters => self.open_run().counters.extend(payload),
            Kind::Unsupported => self.open_run().unsupported.extend(payload),
            Kind::Skipped => self.open_run().end = Some((Kind::Skipped, 0)),
            kind @ (Kind::Exited | Kind::Killed | Kind::NotStarted) => {
                match plain_text(&payload).parse() {
                    Ok(number) => self.open_run().end = Some((kind, number)),
                    Err(_) => {
                        self.spoil(format!("line {line} is damaged: its status is no number"))
                    }
                }
            }
        }
    }
}

/// The most memory that a byte of a log leads to in [`read`]. Each line can start a boot.
pub fn cost(byte: u8) -> usize {
    if matches!(byte, b'\n' | b'\r') { 800 } else { 16 }
}

/// Lines may end in any way, and whatever lies between boots is dropped.
pub fn read(log: &[u8]) -> Vec<Boot> {
    let lines = log.split(|&byte| byte == b'\n').zip(1..);
    let lines = lines.flat_map(|(line, number)| {
        line.split(|&byte| byte == b'\r').map(move |part| (plain_text(part), number))
    });
    let mut boots: Vec<Boot> = Vec::new();
    for (line, number) in lines.filter(|(line, _)| !line.is_empty()) {
        let (record, open) = (Record::find(&line), boots.last().filter(|boot| !boot.is_over()));
        let starts_one = match (record, open) {
            (Some(Ok(record)), Some(boot)) => record.sequence == 0 && boot.next_sequence > 0,
            (Some(_), open) => open.is_none(),
            (None, Some(_)) => line.contains(OPENINGS[0]),
            (None, None) => OPENINGS.iter().any(|opening| line.contains(opening)),
        };
        if starts_one {
            boots.push(Boot::default());
        }
        let Some(boot) = boots.last_mut().filter(|boot| !boot.is_over()) else { continue };
        match record {
            Some(Ok(record)) => boot.take(record, number),
            Some(Err(Unreadable::Damaged(field))) => {
                boot.spoil(format!("line {number} is damaged: its {field} is wrong"))
            }
            Some(Err(Unreadable::Version(version))) => boot.spoil(format!(
                "line {number} is in log format {version}, and this command reads {}",
                record::VERSION
            )),
            None => {
                boot.verdict = boot.judge.push(line.clone());
                boot.messages.push(line);
            }
        }
    }
    boots
}

#[cfg(test)]
mod tests {
    use super::*;

    const BANNER: &str = "pagoda: version 0, loaded by X\r\n";
    const PASSED: &str = "pagoda: leak check passed\r\n";

    fn records(output: &[u8]) -> Vec<String> {
        let all: [(_, &[u8]); _] = [
            (Kind::Begin, b"kernel=pagoda cpus=2"),
            (Kind::Stdout, output),
            (Kind::Exited, b"3"),
            (Kind::End, b"-"),
        ];
        let line = |((kind, payload), sequence)| {
            let mut line = String::new();
            record::write(&mut line, sequence, kind, payload).unwrap();
            line
        };
        all.into_iter().zip(0..).map(line).collect()
    }

    /// An image's log in format 1. Later versions must still read it.
    const FORMAT_1: &str = include_str!("format-1.txt");

    #[test]
    fn a_log_of_format_1_opens_whole() {
        let [boot] = &read(FORMAT_1.as_bytes())[..] else { panic!("not one boot") };
        assert!(matches!(boot.verdict, Some(Verdict::NothingLeaked)) && boot.has_ended);
        assert_eq!((&boot.damage, boot.fact("arch")), (&None, Some("x86_64")));
        let [run] = &boot.runs[..] else { panic!("not one run") };
        assert_eq!((&run.stdout[..], &run.stderr[..]), ("hello, é\n".as_bytes(), &b"oops\n"[..]));
        assert_eq!(run.end, Some((Kind::Exited, 3)));
        let counters = run.counters.iter().filter(|&&byte| byte == b'\n').count();
        assert_eq!(counters, FORMAT_1.matches(" counters ").count());
        assert!(run.counters.starts_with(b"pgfault 78\n"));
    }

    #[test]
    fn damage_is_named_by_line_and_field() {
        let boots = read(FORMAT_1.replace("oops", "oups").as_bytes());
        assert_eq!(boots[0].damage.as_deref(), Some("line 7 is damaged: its checksum is wrong"));
    }

    #[test]
    fn noise_and_any_line_ending_change_nothing() {
        let output = b"pagoda: backtrace: 0x1\r\n\xff";
        let clean = [BANNER, &records(output).concat(), PASSED].concat();
        for ending in ["\n", "\r\n", "\r", "\r\r\n\0", "\x1b[0m\n\x1b[1;37m[12:00:01] "] {
            let log = [b"\x1b[2J\xf5\xffBooting", clean.replace("\r\n", ending).as_bytes(), b"Off"]
                .concat();
            let [boot] = &read(&log)[..] else { panic!("not one boot with {ending:?}") };
            assert!(matches!(boot.verdict, Some(Verdict::NothingLeaked)) && boot.has_ended);
            assert_eq!((&boot.damage, boot.fact("cpus")), (&None, Some("2")));
            let [run] = &boot.runs[..] else { panic!("not one run") };
            assert_eq!((&run.stdout[..], run.end), (&output[..], Some((Kind::Exited, 3))));
        }
    }

    #[test]
    fn no_record_can_go_missing_or_change_unnoticed() {
        for at in 0..4 {
            for spoil in [|_: &str| String::new(), |it: &str| it.replacen(" 1 ", " 1  ", 1)] {
                let mut lines = records(b"42");
                lines[at] = spoil(&lines[at]);
                let boots = read([BANNER, &lines.concat(), PASSED].concat().as_bytes());
                assert!(boots[0].damage.is_some() || !boots[0].has_ended, "record {at}");
            }
        }
    }

    #[test]
    fn boots_come_apart_however_each_ends() {
        let lines = records(b"42");
        let refused = "pagoda: cannot start: the CPU lacks SSE2\n";
        let log = [BANNER, &lines[0], BANNER, &lines.concat(), PASSED, "BIOS\n", refused].concat();
        let boots = read(log.as_bytes());
        let verdicts = Vec::from_iter(boots.iter().map(|boot| &boot.verdict));
        assert!(matches!(
            verdicts[..],
            [None, Some(Verdict::NothingLeaked), Some(Verdict::Refused(_))]
        ));
    }
}
