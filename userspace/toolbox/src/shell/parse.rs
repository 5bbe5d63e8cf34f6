//! The shell's grammar.
//!
//! ```text
//! script   = pipeline, joined by  ;  newline  &&  ||  &
//! pipeline = command, joined by  |
//! command  = words and redirections:  [N]<FILE  [N]>FILE  [N]>>FILE  [N]>&M
//! word     = text,  'text',  "text",  \c,  $?,  $!  and  $$
//! ```

use alloc::vec::Vec;
use core::fmt;

use pagoda_runtime::io::{Fd, STDIN, STDOUT};
use pagoda_runtime::linux::{O_APPEND, O_CREAT, O_RDONLY, O_TRUNC, O_WRONLY};

#[derive(Clone, Copy)]
pub enum Part {
    Byte(u8),
    LastStatus,
    LatestJob,
    ShellId,
}

pub type Word = Vec<Part>;

pub enum Source {
    File { path: Word, flags: u32 },
    Descriptor(Fd),
}

#[derive(Default)]
pub struct Command {
    pub words: Vec<Word>,
    pub redirections: Vec<(Fd, Source)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Always,
    AfterSuccess,
    AfterFailure,
}

pub struct Pipeline {
    pub when: When,
    pub commands: Vec<Command>,
    pub in_background: bool,
}

pub enum SyntaxError {
    /// More input could complete it.
    Unfinished,
    Expected(&'static str),
    Unsupported(&'static str),
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfinished => f.write_str("syntax error: the input ends too early"),
            Self::Expected(what) => write!(f, "syntax error: expected {what}"),
            Self::Unsupported(what) => write!(f, "{what} are not supported"),
        }
    }
}

pub type Result<T> = core::result::Result<T, SyntaxError>;

pub fn parse(text: &[u8]) -> Result<Vec<Pipeline>> {
    if text.contains(&0) {
        return Err(SyntaxError::Unsupported("zero bytes"));
    }
    let (mut parser, mut script, mut when) = (Parser(text), Vec::new(), When::Always);
    loop {
        parser.skip_lines();
        if parser.0.is_empty() && when == When::Always {
            return Ok(script);
        }
        let commands = parser.pipeline()?;
        let in_background = !parser.0.starts_with(b"&&") && parser.eat(b"&");
        if in_background && when != When::Always {
            return Err(SyntaxError::Unsupported("background jobs with && or ||"));
        }
        script.push(Pipeline { when, commands, in_background });
        when = if in_background {
            When::Always
        } else if parser.eat(b"&&") {
            When::AfterSuccess
        } else if parser.eat(b"||") {
            When::AfterFailure
        } else {
            parser.eat(b";");
            When::Always
        };
    }
}

/// The text that is left.
struct Parser<'a>(&'a [u8]);

impl Parser<'_> {
    fn eat(&mut self, prefix: &[u8]) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn next(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or(SyntaxError::Unfinished)
    }

    /// Skips spaces and a comment, up to the end of the line.
    fn skip_blanks(&mut self) {
        while self.eat(b" ") || self.eat(b"\t") || self.eat(b"\\\n") {}
        if self.eat(b"#") {
            self.0 = &self.0[self.0.iter().take_while(|&&byte| byte != b'\n').count()..];
        }
    }

    fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.eat(b"\n") {
            self.skip_blanks();
        }
    }

    fn pipeline(&mut self) -> Result<Vec<Command>> {
        let mut commands = Vec::from([self.command()?]);
        while !self.0.starts_with(b"||") && self.eat(b"|") {
            self.skip_lines();
            commands.push(self.command()?);
        }
        Ok(commands)
    }

    fn command(&mut self) -> Result<Command> {
        let mut command = Command::default();
        loop {
            self.skip_blanks();
            if let Some(redirection) = self.redirection()? {
                command.redirections.push(redirection);
            } else if let Some(word) = self.word()? {
                command.words.push(word);
            } else if !command.words.is_empty() || !command.redirections.is_empty() {
                return Ok(command);
            } else if self.0.is_empty() {
                return Err(SyntaxError::Unfinished);
            } else {
                return Err(SyntaxError::Expected("a command"));
            }
        }
    }

    fn descriptor(&mut self) -> Result<Fd> {
        match self.next()? {
            digit @ b'0'..=b'9' => Ok(Fd((digit - b'0').into())),
            _ => Err(SyntaxError::Expected("a descriptor from 0 to 9")),
        }
    }

    fn redirection(&mut self) -> Result<Option<(Fd, Source)>> {
        let target = match self.0 {
            [b'0'..=b'9', b'<' | b'>', ..] => self.descriptor()?,
            [b'<', ..] => STDIN,
            [b'>', ..] => STDOUT,
            _ => return Ok(None),
        };
        let flags = if self.eat(b">&") || self.eat(b"<&") {
            return Ok(Some((target, Source::Descriptor(self.descriptor()?))));
        } else if self.eat(b"<<") {
            return Err(SyntaxError::Unsupported("here-documents"));
        } else if self.eat(b">>") {
            O_WRONLY | O_CREAT | O_APPEND
        } else if self.next()? == b'>' {
            O_WRONLY | O_CREAT | O_TRUNC
        } else {
            O_RDONLY
        };
        self.skip_blanks();
        let path = self.word()?.ok_or(SyntaxError::Expected("a file name"))?;
        Ok(Some((target, Source::File { path, flags })))
    }

    fn word(&mut self) -> Result<Option<Word>> {
        let (mut word, start) = (Word::new(), self.0.len());
        while self.0.first().is_some_and(|byte| !b" \t\n;&|<>".contains(byte)) {
            match self.next()? {
                b'\'' => {
                    while !self.eat(b"'") {
                        word.push(Part::Byte(self.next()?));
                    }
                }
                b'"' => self.double_quoted(&mut word)?,
                b'\\' if self.eat(b"\n") => {}
                b'\\' => word.push(Part::Byte(self.next()?)),
                b'(' | b')' => return Err(SyntaxError::Unsupported("subshells")),
                b'*' => return Err(SyntaxError::Unsupported("file name patterns")),
                byte => word.push(self.expansion(byte)?),
            }
        }
        Ok((self.0.len() < start).then_some(word))
    }

    fn double_quoted(&mut self, word: &mut Word) -> Result<()> {
        loop {
            match self.next()? {
                b'"' => return Ok(()),
                b'\\' if self.eat(b"\n") => {}
                b'\\' if matches!(self.0, [b'$' | b'`' | b'"' | b'\\', ..]) => {
                    word.push(Part::Byte(self.next()?));
                }
                byte => word.push(self.expansion(byte)?),
            }
        }
    }

    /// What `byte` starts, outside single quotes.
    fn expansion(&mut self, byte: u8) -> Result<Part> {
        let names_variable = |next: &u8| next.is_ascii_alphanumeric() || b"_{@*#-".contains(next);
        match (byte, self.0.first()) {
            (b'$', _) if self.eat(b"?") => Ok(Part::LastStatus),
            (b'$', _) if self.eat(b"!") => Ok(Part::LatestJob),
            (b'$', _) if self.eat(b"$") => Ok(Part::ShellId),
            (b'`', _) | (b'$', Some(b'(')) => Err(SyntaxError::Unsupported("substitutions")),
            (b'$', Some(next)) if names_variable(next) => {
                Err(SyntaxError::Unsupported("variables other than $?, $! and $$"))
            }
            _ => Ok(Part::Byte(byte)),
        }
    }
}
