//! `pagoda soak`.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_arguments: &Arguments) -> anyhow::Result<u8> {
    anyhow::bail!("soak is not implemented")
}
