//! `pagoda discard-swap`: empties a swap file or export. Only a [`discard::Discarder`] runs it.

use std::net::SocketAddr;

use anyhow::Result;
use clap::Args;

use crate::machine::swap::discard;

#[derive(Args)]
pub struct Arguments {
    server: Option<SocketAddr>,
    #[arg(default_value = "")]
    export: String,
}

pub fn run(Arguments { server, export }: &Arguments) -> Result<()> {
    discard::discard(*server, export)
}
