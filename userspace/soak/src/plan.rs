//! What the arguments ask for.

use pagoda_abi::settings::Setting;
use pagoda_runtime::args;

use crate::sabotage;
use crate::workers::Work;

pub const USAGE: &str = "soak SECONDS SEED PATIENCE [hold=SETTING]... [sabotage=KIND]";

/// For each setting, whether it must stay as it is.
pub type Held = [bool; Setting::COUNT];

pub struct Plan {
    pub seconds: u64,
    pub seed: u64,
    /// In seconds.
    pub patience: u64,
    pub held: Held,
    pub sabotage: Option<Work>,
}

impl Plan {
    pub fn from_arguments() -> Option<Self> {
        let mut words = args().skip(1).map(|word| word.to_str().unwrap_or_default());
        let mut number = || words.next()?.parse().ok();
        let (seconds, seed, patience) = (number()?, number()?, number()?);
        let mut plan = Self { seconds, seed, patience, held: [false; _], sabotage: None };
        for word in words {
            match word.split_once('=')? {
                ("hold", key) => plan.held[Setting::from_key(key).ok()? as usize] = true,
                ("sabotage", kind) => plan.sabotage = Some(sabotage::named(kind)?),
                _ => return None,
            }
        }
        Some(plan)
    }
}
