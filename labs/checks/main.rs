//! `lab-check LAB`: runs a lab's experiment on the host, and says which of its goals are met.
//!
//! Nothing here is timed or left to chance, so the same source always prints the same.

mod dvmt;
mod reservations;
mod shootdown;
mod zygote;

use std::fmt::Display;
use std::process::ExitCode;

use pagoda_hal::Rights;
use pagoda_model::hardware::{Access, Privilege};
use pagoda_model::op::{At, Op, Place, Source};

/// The first page of a leaf table, and how many it has.
const START: usize = 0x1_0000;
const TABLE: usize = 512;

/// The stack is in no table, so none is copied for its sake.
const FORK: Op = Op::Fork { stack: At::Page(0) };

/// An `Err` is the checker's complaint.
type Checked<T> = Result<T, String>;

fn map(page: usize, pages: usize) -> Op {
    Op::Map(Place::Exactly(At::Page(page)), pages, Source::Anonymous, Rights::READ | Rights::WRITE)
}

fn write(page: usize, pages: usize) -> Op {
    Op::Touch(At::Page(page), pages, Access::Write, Privilege::User)
}

struct Goal {
    is_met: bool,
    text: String,
}

fn goal(is_met: bool, text: impl Display) -> Goal {
    Goal { is_met, text: text.to_string() }
}

fn main() -> ExitCode {
    let goals = match std::env::args().nth(1).as_deref() {
        Some("shootdown") => shootdown::goals(),
        Some("zygote") => zygote::goals(),
        Some("dvmt") => dvmt::goals(),
        Some("reservations") => reservations::goals(),
        _ => {
            eprintln!("usage: lab-check shootdown|zygote|dvmt|reservations");
            return ExitCode::from(2);
        }
    };
    println!();
    for Goal { is_met, text } in &goals {
        println!("{}  {text}", if *is_met { "met    " } else { "NOT MET" });
    }
    ExitCode::from(u8::from(goals.iter().any(|goal| !goal.is_met)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These labs take out code that the kernel has.
    #[test]
    fn the_kernel_as_it_is_solves_three_labs() {
        for goals in [zygote::goals(), dvmt::goals(), reservations::goals()] {
            goals.iter().for_each(|goal| assert!(goal.is_met, "{}", goal.text));
        }
    }
}
