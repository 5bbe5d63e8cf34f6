//! `pagoda lab`.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_arguments: &Arguments) -> anyhow::Result<u8> {
    anyhow::bail!("lab is not implemented")
}
