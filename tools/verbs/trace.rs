//! `pagoda trace`: the page of a trace that was saved for Perfetto.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::output::trace;

#[derive(Args)]
pub struct Arguments {
    /// What `run --trace` wrote for Perfetto
    #[arg(value_name = "TRACE")]
    saved: PathBuf,
    /// The page to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(Arguments { saved, output }: &Arguments) -> Result<()> {
    trace::write_page(saved, output)
}
