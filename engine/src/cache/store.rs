//! The contents of one informer. Two streams feed it: the watch, which is ordered and may lag, and
//! replies to our own requests, which are fresh and unordered. Neither may bring back the past.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use trimtab_core::{Key, Object};

use super::{Change, Index};

/// Tables are built on first use and dropped oldest first, so those of unloaded modules do not pile up.
const MAX_INDEXES: usize = 128;

/// What the reply to a request showed.
pub(crate) enum Observed {
    Stored(Object),
    /// The object with this key and UID no longer exists.
    Gone(Key, String),
}

/// Marks an object that a reply removed, until the watch catches up.
enum Tombstone {
    Deleted {
        uid: String,
        revision: Option<u64>,
    },
    /// It stopped matching the selector at this revision.
    Left(Option<u64>),
}

impl Tombstone {
    fn hides(&self, object: &Object) -> bool {
        match self {
            Self::Deleted { uid, revision } => uid == object.uid() || is_older(object.revision(), *revision),
            Self::Left(revision) => is_older(object.revision(), *revision),
        }
    }
}

/// Versions that are not numbers cannot be compared, and then the later arrival wins.
fn is_older(a: Option<u64>, b: Option<u64>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a < b)
}

fn is_same(a: &Object, b: &Object) -> bool {
    a.uid() == b.uid() && a.resource_version() == b.resource_version()
}

struct Table {
    index: Index,
    entries: BTreeSet<(Box<str>, Key)>,
}

#[derive(Default)]
pub(crate) struct Store {
    objects: BTreeMap<Key, Object>,
    tables: Vec<Table>,
    tombstones: HashMap<Key, Tombstone>,
    /// The watch has delivered everything up to here.
    watched: Option<u64>,
    /// While a list is under way: the keys that replies have touched since it began.
    touched: Option<HashSet<Key>>,
}

impl Store {
    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.objects.get(key)
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    /// In key order. None is every namespace.
    pub fn within<'a>(&'a self, namespace: Option<&'a str>) -> impl Iterator<Item = &'a Object> {
        let from = self.objects.range(Key::new(namespace, "")..);
        from.take_while(move |(key, _)| namespace.is_none() || key.namespace() == namespace).map(|(_, object)| object)
    }

    /// In key order.
    pub fn indexed(&mut self, index: &Index, value: &str) -> Vec<Object> {
        if !self.tables.iter().any(|table| table.index.id == index.id) {
            let entries = self.objects.values().flat_map(|object| entries_of(index, object)).collect();
            self.tables.insert(0, Table { index: index.clone(), entries });
            self.tables.truncate(MAX_INDEXES);
        }
        let table = self.tables.iter().filter(|table| table.index.id == index.id);
        let from = table.flat_map(|table| table.entries.range((Box::from(value), Key::new(None, ""))..));
        from.take_while(|(found, _)| **found == *value).filter_map(|(_, key)| self.objects.get(key).cloned()).collect()
    }

    pub(super) fn watched_put(&mut self, object: Object) -> Option<Change> {
        self.advance(object.revision());
        self.put_if_newer(object)
    }

    pub(super) fn watched_delete(&mut self, last: &Object) -> Option<Change> {
        self.advance(last.revision());
        let key = last.key();
        match self.tombstones.get(key) {
            Some(Tombstone::Deleted { uid, .. }) if uid != last.uid() => {}
            Some(Tombstone::Left(revision)) if is_older(last.revision(), *revision) => {}
            _ => drop(self.tombstones.remove(key)),
        }
        self.objects.get(key).filter(|stored| !is_older(last.revision(), stored.revision()))?;
        self.replace(key, None)
    }

    pub(super) fn advance(&mut self, revision: Option<u64>) {
        self.watched = revision.or(self.watched);
    }

    /// `matches` says whether the object belongs in this store.
    pub(super) fn replied(&mut self, object: Object, matches: bool) -> Option<Change> {
        let key = object.key().clone();
        // The watch may have gone on to delete it, which a late reply must not undo.
        if object.revision().zip(self.watched).is_some_and(|(reply, watched)| reply <= watched) {
            return None;
        }
        self.touch(&key);
        if matches {
            return self.put_if_newer(object);
        }
        self.objects.get(&key).filter(|stored| !is_older(object.revision(), stored.revision()))?;
        self.tombstones.insert(key.clone(), Tombstone::Left(object.revision()));
        self.replace(&key, None)
    }

    pub(super) fn replied_gone(&mut self, key: &Key, uid: &str) -> Option<Change> {
        let stored = self.objects.get(key).filter(|stored| stored.uid() == uid).map(Object::revision);
        if stored.is_none() && self.touched.is_none() {
            return None;
        }
        self.touch(key);
        self.tombstones.insert(key.clone(), Tombstone::Deleted { uid: uid.into(), revision: stored.flatten() });
        stored.and_then(|_| self.replace(key, None))
    }

    pub(super) fn begin_list(&mut self) {
        self.touched = Some(HashSet::new());
    }

    /// The cached copy of a listed object, if it is unchanged, so that a relist does not double memory.
    pub(super) fn reuse(&self, listed: Object) -> Object {
        self.objects
            .get(listed.key())
            .filter(|stored| is_same(stored, &listed) && stored.json() == listed.json())
            .cloned()
            .unwrap_or(listed)
    }

    /// Takes the list as the truth, even if its versions are lower, as after an etcd restore. Only
    /// what replies showed since it began can be newer.
    pub(super) fn finish_list(&mut self, listed: Vec<Object>, revision: Option<u64>) -> Vec<Change> {
        let touched = self.touched.take().unwrap_or_default();
        let mut next: BTreeMap<Key, Object> = listed.into_iter().map(|object| (object.key().clone(), object)).collect();
        self.tombstones.retain(|key, tombstone| {
            let (Tombstone::Deleted { revision: last, .. } | Tombstone::Left(last)) = &*tombstone;
            let will_be_replayed = is_older(revision, *last);
            let was_listed = next.get(key).is_some_and(|listed| tombstone.hides(listed));
            touched.contains(key) && ((was_listed && next.remove(key).is_some()) || will_be_replayed)
        });
        let newer =
            touched.iter().filter_map(|key| self.objects.get(key)).filter(|own| is_older(revision, own.revision()));
        next.extend(newer.map(|own| (own.key().clone(), own.clone())));
        self.watched = revision;

        let vanished: Vec<Key> = self.objects.keys().filter(|key| !next.contains_key(key)).cloned().collect();
        let mut changes: Vec<Change> = vanished.iter().filter_map(|key| self.replace(key, None)).collect();
        for (key, object) in next {
            if !self.objects.get(&key).is_some_and(|stored| is_same(stored, &object) && stored.json() == object.json())
            {
                changes.extend(self.replace(&key, Some(object)));
            }
        }
        changes
    }

    fn touch(&mut self, key: &Key) {
        if let Some(touched) = &mut self.touched {
            touched.insert(key.clone());
        }
    }

    fn put_if_newer(&mut self, object: Object) -> Option<Change> {
        let key = object.key().clone();
        let stale = |stored: &Object| is_same(stored, &object) || is_older(object.revision(), stored.revision());
        if self.objects.get(&key).is_some_and(stale)
            || self.tombstones.get(&key).is_some_and(|mark| mark.hides(&object))
        {
            return None;
        }
        // What is stored now hides the older events by its version.
        self.tombstones.remove(&key);
        self.replace(&key, Some(object))
    }

    fn replace(&mut self, key: &Key, after: Option<Object>) -> Option<Change> {
        let before = self.objects.remove(key);
        self.objects.extend(after.iter().map(|object| (object.key().clone(), object.clone())));
        for Table { index, entries } in &mut self.tables {
            for entry in before.iter().flat_map(|object| entries_of(index, object)) {
                entries.remove(&entry);
            }
            entries.extend(after.iter().flat_map(|object| entries_of(index, object)));
        }
        (before.is_some() || after.is_some()).then_some(Change { before, after })
    }
}

fn entries_of(index: &Index, object: &Object) -> impl Iterator<Item = (Box<str>, Key)> + use<> {
    let key = object.key().clone();
    index.values(object).into_iter().map(move |value| (value.into(), key.clone()))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use trimtab_core::Kind;

    use super::*;

    fn object(uid: u64, version: u64) -> Object {
        let text = format!(r#"{{"metadata":{{"name":"a","uid":"{uid}","resourceVersion":"{version}"}}}}"#);
        Object::from_json(&text, &Kind::new("v1", "Pod")).unwrap()
    }

    fn version(store: &Store) -> Option<u64> {
        store.get(&Key::parse("a")).and_then(Object::revision)
    }

    #[test]
    fn a_list_keeps_what_was_written_meanwhile_and_drops_what_a_restore_undid() {
        let mut store = Store::default();
        store.begin_list();
        store.replied(object(1, 9), true);
        store.finish_list(vec![object(1, 5)], Some(6));
        assert_eq!(version(&store), Some(9));
        store.begin_list();
        assert_eq!(store.finish_list(vec![object(1, 5)], Some(6)).len(), 1);
        assert_eq!(version(&store), Some(5));
    }

    #[test]
    fn a_list_does_not_revive_what_was_deleted_meanwhile() {
        let mut store = Store::default();
        store.begin_list();
        store.replied_gone(&Key::parse("a"), "1");
        store.finish_list(vec![object(1, 5)], Some(6));
        assert_eq!(version(&store), None);
    }

    #[test]
    fn the_watch_after_a_list_does_not_revive_what_came_and_went_meanwhile() {
        let mut store = Store::default();
        store.begin_list();
        store.replied(object(1, 9), true);
        store.replied_gone(&Key::parse("a"), "1");
        store.finish_list(Vec::new(), Some(6));
        assert!(store.watched_put(object(1, 9)).is_none());
        store.watched_delete(&object(1, 10));
        assert!(store.tombstones.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn own_writes_are_read_back_however_the_watch_lags(steps in prop::collection::vec(0..4_u8, 0..80)) {
            let (mut store, mut lagging) = (Store::default(), std::collections::VecDeque::new());
            let mut server: Option<Object> = None;
            for (revision, step) in (1..).zip(steps.into_iter().chain([3; 80])) {
                let uid = server.as_ref().map_or(revision, |stored| stored.uid().parse().unwrap());
                match step {
                    0 | 1 => {
                        server = Some(object(uid, revision));
                        lagging.push_back((true, object(uid, revision)));
                        store.replied(object(uid, revision), true);
                    }
                    2 if server.take().is_some() => {
                        lagging.push_back((false, object(uid, revision)));
                        store.replied_gone(&Key::parse("a"), &uid.to_string());
                    }
                    _ => match lagging.pop_front() {
                        Some((true, event)) => prop_assert!(store.watched_put(event).is_none()),
                        Some((false, event)) => prop_assert!(store.watched_delete(&event).is_none()),
                        None => {}
                    },
                }
                prop_assert_eq!(version(&store), server.as_ref().and_then(Object::revision));
            }
            prop_assert!(store.tombstones.is_empty());
        }
    }
}
