//! The files that a run is saved in.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::saved::{Run, csv, html};
use crate::destination::{cannot_write, check_writable};

#[derive(Args, Debug, Default, PartialEq)]
pub struct Outputs {
    /// Saves every sample
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Saves the medians and quartiles
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Writes a page of plots, with the papers' figures beside ours
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Writes that page's comparison with Linux as SVG
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
}

impl Outputs {
    pub fn check(&self) -> Result<()> {
        let paths = [&self.json, &self.csv, &self.html, &self.plot];
        paths.into_iter().flatten().try_for_each(|path| check_writable(path))
    }

    pub fn write(&self, json: &str) -> Result<()> {
        let write = |path: &Option<PathBuf>, make: &dyn Fn() -> Result<String>| {
            let Some(path) = path else { return Ok(()) };
            make().and_then(|text| Ok(fs::write(path, text)?)).with_context(|| cannot_write(path))
        };
        write(&self.json, &|| Ok(json.into()))?;
        let run = Run::parse(json)?;
        write(&self.csv, &|| Ok(csv::table(&run)))?;
        write(&self.html, &|| Ok(html::page(&run)))?;
        write(&self.plot, &|| html::headline(&run).context("nothing was compared with Linux"))
    }
}
