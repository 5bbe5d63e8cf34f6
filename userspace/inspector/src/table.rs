//! Rows under a heading, printed in aligned columns.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Write;

use pagoda_runtime::Result;
use pagoda_runtime::io::STDOUT;

pub struct Table {
    pub heading: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// A name that a user chose must not move the cursor.
fn printable(text: impl AsRef<str>) -> String {
    let mut shown = String::new();
    for letter in text.as_ref().chars() {
        if letter.is_control() { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown
}

fn is_number(cell: &str) -> bool {
    match cell.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => cell.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

impl Table {
    pub fn new(heading: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { heading: heading.into_iter().map(printable).collect(), rows: Vec::new() }
    }

    /// From a `/proc` file with a heading, and tabs between its fields.
    pub fn parse(text: &str) -> Self {
        let mut lines = text.lines().map(|line| line.split('\t'));
        let mut table = Self::new(lines.next().into_iter().flatten());
        lines.for_each(|line| table.push(line));
        table
    }

    /// A short row gets empty cells.
    pub fn push(&mut self, cells: impl IntoIterator<Item: AsRef<str>>) {
        let mut row = Vec::from_iter(cells.into_iter().map(printable));
        row.resize(self.heading.len(), String::new());
        self.rows.push(row);
    }

    /// The cell of `row` that is under `title`.
    pub fn cell<'a>(&self, row: &'a [String], title: &str) -> &'a str {
        self.heading.iter().position(|it| it == title).map_or("", |column| &row[column])
    }

    /// Columns of numbers are aligned to the right.
    pub fn print(&self) -> Result<()> {
        let lines = || [&self.heading].into_iter().chain(&self.rows);
        let columns = Vec::from_iter((0..self.heading.len()).map(|column| {
            let width = lines().map(|line| line[column].chars().count()).max().unwrap_or(0);
            (width, self.rows.iter().all(|row| is_number(&row[column])))
        }));
        let mut text = String::new();
        for line in lines() {
            for (cell, &(width, is_numeric)) in line.iter().zip(&columns) {
                let padding = " ".repeat(width - cell.chars().count());
                let (left, right) = if is_numeric { (&padding, cell) } else { (cell, &padding) };
                let _ = write!(text, "{left}{right}  ");
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        STDOUT.write_all(text.as_bytes())
    }
}
