//! Copy-on-write lookup tables. A clone costs nothing, and a change costs the same at any size.

use std::{
    hash::{BuildHasher, Hash},
    sync::LazyLock,
};

use foldhash::fast::RandomState;

use super::{Labels, Selector};

pub type Map<K, V> = rpds::HashTrieMapSync<K, V, RandomState>;

pub fn hash(value: impl Hash) -> u64 {
    static STATE: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    STATE.hash_one(value)
}

/// The value at `key`, made if it is not there.
pub fn entry<'a, K: Hash + Eq + Clone, V: Clone + Default>(map: &'a mut Map<K, V>, key: &K) -> &'a mut V {
    if !map.contains_key(key) {
        map.insert_mut(key.clone(), V::default());
    }
    map.get_mut(key).expect("the key is present")
}

/// Sets of values under hashed keys. Keys can collide, so whoever looks a value up also checks it.
#[derive(Clone)]
pub struct Index<V: Hash + Eq>(Map<u64, Map<V, ()>>);

impl<V: Hash + Eq> Default for Index<V> {
    fn default() -> Self {
        Self(Map::default())
    }
}

/// The scope of a selector that is not tied to a namespace.
pub const ANY_NAMESPACE: &str = "*";

impl<V: Hash + Eq + Clone> Index<V> {
    /// Files `value` under `key`, or takes it out.
    pub fn set(&mut self, key: u64, value: &V, present: bool) {
        if present {
            entry(&mut self.0, &key).insert_mut(value.clone(), ());
        } else if self.0.get_mut(&key).is_some_and(|values| values.remove_mut(value) && values.is_empty()) {
            self.0.remove_mut(&key);
        }
    }

    pub fn get(&self, key: u64) -> impl Iterator<Item = &V> {
        self.0.get(&key).into_iter().flat_map(Map::keys)
    }

    /// The keys of the selector's most selective test, or else the key of its whole scope.
    fn narrowest(&self, scope: &str, selector: &Selector) -> Vec<u64> {
        let size = |keys: &Vec<u64>| keys.iter().filter_map(|key| self.0.get(key)).map(Map::size).sum::<usize>();
        anchors(scope, selector).min_by_key(size).unwrap_or_else(|| vec![hash(scope)])
    }

    /// Files a value under all of its labels, to be found by [`Self::selected_by`].
    pub fn set_labelled(&mut self, scope: &str, labels: &Labels, value: &V, present: bool) {
        label_keys(scope, labels).for_each(|key| self.set(key, value, present));
    }

    /// The values whose labels `selector` may match.
    pub fn selected_by(&self, scope: &str, selector: &Selector) -> impl Iterator<Item = &V> + use<'_, V> {
        let mut keys = self.narrowest(scope, selector);
        keys.sort_unstable();
        keys.dedup();
        keys.into_iter().flat_map(|key| self.get(key))
    }

    /// Files a value under one test of its selector, to be found by [`Self::selecting`].
    pub fn set_selector(&mut self, scope: &str, selector: &Selector, value: &V, present: bool) {
        let keys = if present {
            self.narrowest(scope, selector)
        } else {
            anchors(scope, selector).flatten().chain([hash(scope)]).collect()
        };
        keys.into_iter().for_each(|key| self.set(key, value, present));
    }

    /// The values whose selectors may match `labels`. One with several selectors can come more than once.
    pub fn selecting<'a>(&'a self, scope: &'a str, labels: &'a Labels) -> impl Iterator<Item = &'a V> {
        let any = !self.0.is_empty();
        label_keys(scope, labels).take_while(move |_| any).flat_map(|key| self.get(key))
    }
}

fn anchors(scope: &str, selector: &Selector) -> impl Iterator<Item = Vec<u64>> {
    selector.anchors().map(move |(key, values)| values.into_iter().map(|value| hash((scope, key, value))).collect())
}

fn label_keys(scope: &str, labels: &Labels) -> impl Iterator<Item = u64> {
    labels.iter().map(move |(key, value)| hash((scope, key, value))).chain([hash(scope)])
}
