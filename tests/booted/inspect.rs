//! Nothing yet.

use crate::harness::Suite;

pub fn add(_suite: &mut Suite) {}
