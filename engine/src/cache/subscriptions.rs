//! Which reconciled objects read what, arranged so that a change finds its readers without a scan.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use trimtab_core::{Key, Object, backend::Filter};

use super::{Change, Index};

/// One thing that a run read from one informer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Interest {
    Name(Key),
    Selection(Arc<Filter>),
    /// The run could not wait for the first list.
    Sync,
    /// Wakes nobody; only keeps the informer running.
    Presence,
}

/// Something that every match of a filter has, and few other objects do.
#[derive(PartialEq, Eq, Hash)]
enum Anchor {
    Indexed(String),
    Owner(String),
    Label(String, String),
    Namespace(Option<String>),
}

impl Anchor {
    fn of(filter: &Filter) -> Self {
        let owner = filter.owner.iter().flat_map(|owner| [&owner.uid, &owner.name]).find(|text| !text.is_empty());
        match (&filter.index, owner, filter.labels.required_pairs().last()) {
            (Some(index), ..) => Self::Indexed(index.value.clone()),
            (_, Some(owner), _) => Self::Owner(owner.clone()),
            (.., Some((key, value))) => Self::Label(key.into(), value.into()),
            _ => Self::Namespace(filter.namespace.clone()),
        }
    }
}

#[derive(Default)]
pub(crate) struct Subscriptions {
    readers: HashMap<Interest, HashSet<Key>>,
    selections: HashMap<Anchor, HashSet<Arc<Filter>>>,
    /// The indexes that selections name.
    indexes: HashMap<String, Index>,
}

impl Subscriptions {
    pub fn add(&mut self, interest: Interest, reader: &Key, index: Option<&Index>) {
        if let Interest::Selection(filter) = &interest {
            self.selections.entry(Anchor::of(filter)).or_default().insert(filter.clone());
            self.indexes
                .extend(filter.index.as_ref().zip(index).map(|(wanted, index)| (wanted.name.clone(), index.clone())));
        }
        self.readers.entry(interest).or_default().insert(reader.clone());
    }

    /// True if that was the interest's last reader.
    pub fn remove(&mut self, interest: &Interest, reader: &Key) -> bool {
        let Some(readers) = self.readers.get_mut(interest) else { return false };
        if !readers.remove(reader) || !readers.is_empty() {
            return false;
        }
        self.readers.remove(interest);
        if let Interest::Selection(filter) = interest {
            let anchor = Anchor::of(filter);
            if self.selections.get_mut(&anchor).is_some_and(|filters| filters.remove(filter) && filters.is_empty()) {
                self.selections.remove(&anchor);
            }
        }
        true
    }

    pub fn is_empty(&self) -> bool {
        self.readers.is_empty()
    }

    pub fn readers_of(&self, interest: &Interest) -> impl Iterator<Item = &Key> + use<'_> {
        self.readers.get(interest).into_iter().flatten()
    }

    pub fn all_readers(&self) -> impl Iterator<Item = &Key> {
        self.readers.values().flatten()
    }

    /// Those who read the object by name, or by a selection that it is in or has left.
    pub fn woken_by(&self, change: &Change) -> Vec<Key> {
        let Some(any) = change.versions().next().filter(|_| !self.is_empty()) else { return Vec::new() };
        let mut interests = HashSet::from([Interest::Name(any.key().clone())]);
        if !self.selections.is_empty() {
            interests.extend(change.versions().flat_map(|object| self.selecting(object)).map(Interest::Selection));
        }
        interests.iter().flat_map(|interest| self.readers_of(interest)).cloned().collect()
    }

    fn selecting(&self, object: &Object) -> Vec<Arc<Filter>> {
        let indexed: HashMap<&String, Vec<String>> =
            self.indexes.iter().map(|(name, index)| (name, index.values(object))).collect();
        let anchors = [None, object.key().namespace().map(Into::into)].into_iter().map(Anchor::Namespace);
        let anchors = anchors
            .chain(object.labels().into_iter().map(|(key, value)| Anchor::Label(key.into(), value.into())))
            .chain(object.owners().into_iter().flat_map(|owner| [owner.uid, owner.name]).map(Anchor::Owner))
            .chain(indexed.values().flatten().cloned().map(Anchor::Indexed));
        let in_index = |filter: &Filter| {
            filter
                .index
                .as_ref()
                .is_none_or(|wanted| indexed.get(&wanted.name).is_some_and(|values| values.contains(&wanted.value)))
        };
        let candidates = anchors.filter_map(|anchor| self.selections.get(&anchor)).flatten();
        candidates.filter(|filter| filter.admits(object) && in_index(filter)).cloned().collect()
    }
}
