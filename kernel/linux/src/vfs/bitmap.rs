//! A set of small numbers that finds the lowest one that is missing.

use alloc::vec::Vec;

use crate::errno::Result;

const BITS: usize = usize::BITS as usize;

/// A bit for each number, and a bit for each word of those that is full. A search skips a word's
/// square of numbers at a step, so it takes a few steps for as many as a process has descriptors.
#[derive(Default)]
pub struct Bitmap {
    numbers: Vec<usize>,
    full_words: Vec<usize>,
}

/// The first clear bit of `words` at or after `from`. Bits past the end are clear.
fn first_clear(words: &[usize], from: usize) -> usize {
    let mut at = from;
    while let Some(word) = words.get(at / BITS) {
        let set = (word >> (at % BITS)).trailing_ones() as usize;
        if set == 0 {
            break;
        }
        at += set;
    }
    at
}

impl Bitmap {
    /// A copy of the set, or `ENOMEM`.
    pub fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::default();
        copy.numbers.try_reserve_exact(self.numbers.len())?;
        copy.full_words.try_reserve_exact(self.full_words.len())?;
        copy.numbers.extend_from_slice(&self.numbers);
        copy.full_words.extend_from_slice(&self.full_words);
        Ok(copy)
    }

    /// Makes room for `number`, so that [`Bitmap::set`] may be given it.
    pub fn reserve(&mut self, number: usize) -> Result<()> {
        for (words, last) in
            [(&mut self.numbers, number / BITS), (&mut self.full_words, number / BITS / BITS)]
        {
            if last >= words.len() {
                words.try_reserve(last + 1 - words.len())?;
                words.resize(last + 1, 0);
            }
        }
        Ok(())
    }

    /// Adds `number` to the set, or removes it.
    #[inline]
    pub fn set(&mut self, number: usize, present: bool) {
        let assign = |words: &mut [usize], bit: usize, value: bool| {
            let word = &mut words[bit / BITS];
            *word = *word & !(1 << (bit % BITS)) | usize::from(value) << (bit % BITS);
            *word
        };
        let word = assign(&mut self.numbers, number, present);
        assign(&mut self.full_words, number / BITS, word == usize::MAX);
    }

    /// The lowest number at or above `from` that is not in the set.
    pub fn lowest_missing(&self, from: usize) -> usize {
        let word = |index| self.numbers.get(index).copied().unwrap_or(0);
        let near = from + (word(from / BITS) >> (from % BITS)).trailing_ones() as usize;
        if near / BITS == from / BITS {
            return near;
        }
        let index = first_clear(&self.full_words, near / BITS);
        index * BITS + word(index).trailing_ones() as usize
    }
}
