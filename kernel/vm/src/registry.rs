//! A machine-wide list of some kind of thing, for code that must find them all and yet keep none
//! alive.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::ops::RangeBounds;

use pagoda_base::sync::RawLock;

use crate::Machine;

/// Weak references by key. A member takes itself out when it is dropped, so a handle that a method
/// returns is never dropped under the registry's lock.
pub(crate) struct Registry<M: Machine, K, T>(RawLock<M, BTreeMap<K, Weak<T>>>);

impl<M: Machine, K: Copy + Ord, T> Registry<M, K, T> {
    /// Returns a registry with no members.
    pub const fn new() -> Self {
        Self(RawLock::new(BTreeMap::new()))
    }

    /// Lists `member` and returns true, unless the key is taken.
    pub fn add(&self, key: K, member: &Arc<T>) -> bool {
        let mut members = self.0.lock();
        !members.contains_key(&key) && members.insert(key, Arc::downgrade(member)).is_none()
    }

    /// Takes the member with this key off the list, if there is one.
    pub fn remove(&self, key: K) {
        let mut members = self.0.lock();
        members.remove(&key);
        if members.is_empty() {
            // An emptied map keeps a node, which would count as a leak.
            members.clear();
        }
    }

    /// Returns the member with this key, unless it is being dropped.
    pub fn get(&self, key: K) -> Option<Arc<T>> {
        self.0.lock().get(&key)?.upgrade()
    }

    /// Returns the live member with the lowest key among `keys`.
    pub fn first_in(&self, keys: impl RangeBounds<K>) -> Option<Arc<T>> {
        self.0.lock().range(keys).find_map(|(_, member)| member.upgrade())
    }
}
