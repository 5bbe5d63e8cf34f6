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
        Self::remove_from(&mut self.0.lock(), key);
    }

    fn remove_from(members: &mut BTreeMap<K, Weak<T>>, key: K) {
        members.remove(&key);
        if members.is_empty() {
            // An emptied map keeps a node, which would count as a leak.
            members.clear();
        }
    }

    /// Lists `member`, in place of one that is being dropped if need be. There is no live one.
    pub fn replace_dead(&self, key: K, member: &Arc<T>) {
        self.0.lock().insert(key, Arc::downgrade(member));
    }

    /// Takes `member`, which is being dropped, off the list, unless another has taken its place.
    pub fn remove_dead(&self, key: K, member: &T) {
        let mut members = self.0.lock();
        if members.get(&key).is_some_and(|listed| core::ptr::eq(listed.as_ptr(), member)) {
            Self::remove_from(&mut members, key);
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
