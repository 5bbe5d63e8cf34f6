//! Finds a shortest sequence of steps that the checker objects to, by trying them all.

use std::panic::catch_unwind;

use crate::op::Op;
use crate::{Config, boot};

/// A CPU, and what it does.
pub type Step = (usize, Op);

/// Every sequence of up to `longest` steps from `alphabet`, each on a fresh machine after `setup`.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub config: &'a Config,
    pub setup: &'a [Step],
    pub alphabet: &'a [Step],
    pub longest: u32,
}

#[derive(Debug)]
pub struct Violation {
    pub steps: Vec<Step>,
    pub complaint: String,
}

/// Breadth first: no sequence comes before a shorter one.
fn sequences<T: Copy>(alphabet: &[T], longest: u32) -> impl Iterator<Item = Vec<T>> {
    let base = alphabet.len();
    (0..=longest).flat_map(move |len| {
        (0..base.pow(len)).map(move |number| {
            (0..len).rev().map(|place| alphabet[number / base.pow(place) % base]).collect()
        })
    })
}

impl Search<'_> {
    pub fn size(&self) -> usize {
        (0..=self.longest).map(|len| self.alphabet.len().pow(len)).sum()
    }

    pub fn shortest_violation(&self) -> Option<Violation> {
        sequences(self.alphabet, self.longest)
            .find_map(|steps| Some(Violation { complaint: self.run(&steps).err()?, steps }))
    }

    /// A machine cannot be copied, so each sequence runs from boot.
    pub fn run(&self, steps: &[Step]) -> Result<(), String> {
        let run = || {
            let mut world = boot(self.config);
            self.setup.iter().chain(steps).try_for_each(|&(cpu, op)| world.step(cpu, op))?;
            world.finish()
        };
        catch_unwind(run).unwrap_or_else(|_| Err("the kernel panics".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sequence_comes_once_and_the_shorter_first() {
        let all = Vec::from_iter(sequences(&['a', 'b'], 3).map(String::from_iter));
        assert_eq!(all.join(" "), " a b aa ab ba bb aaa aab aba abb baa bab bba bbb");
    }
}
