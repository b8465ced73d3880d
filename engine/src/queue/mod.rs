//! A priority queue of keys, with delays. A key is never with two workers at once, and any number
//! of adds during its run cause exactly one more.

mod limiter;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    sync::Arc,
    time::Duration,
};

pub(crate) use limiter::Retries;
pub use limiter::{Backoff, RateLimiter};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use trimtab_core::limits::MAX_REQUEUE;

use crate::telemetry::ControllerMetrics;

/// Background work that has waited this long gets a share of the turns.
const AGED_AFTER: Duration = Duration::from_secs(1);
/// That share is one turn in this many. A share, and not a promotion, keeps a backlog of thousands
/// from burying the changes behind it.
const AGED_TURN: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// Something changed.
    Change = 0,
    /// An initial list, a resync or a reload.
    Background = 1,
}

/// When a key is, or was, ready, and a tie-breaker.
type Slot = (Instant, u64);

#[derive(Clone, Copy)]
struct Entry {
    slot: Slot,
    priority: Priority,
    delayed: bool,
}

struct State<K> {
    /// One for each queued key. That of a running key is in no order until the run ends.
    entries: HashMap<K, Entry>,
    ready: [BTreeMap<Slot, K>; 2],
    delayed: BTreeMap<Slot, K>,
    running: HashMap<K, Instant>,
    sequence: u64,
    turns_since_aged: u32,
}

pub(crate) struct Queue<K> {
    state: Mutex<State<K>>,
    changed: Notify,
    metrics: Option<ControllerMetrics>,
}

/// A key that a worker has. Dropping it ends the run, also on a panic.
pub(crate) struct Taken<K: Clone + Eq + Hash> {
    queue: Arc<Queue<K>>,
    pub key: K,
    pub priority: Priority,
}

impl<K: Clone + Eq + Hash> Queue<K> {
    pub fn new(metrics: Option<ControllerMetrics>) -> Arc<Self> {
        let state = State {
            entries: HashMap::new(),
            ready: Default::default(),
            delayed: BTreeMap::new(),
            running: HashMap::new(),
            sequence: 0,
            turns_since_aged: 0,
        };
        Arc::new(Self { state: Mutex::new(state), changed: Notify::new(), metrics })
    }

    pub fn add(&self, key: &K, priority: Priority) {
        self.add_after(key, priority, Duration::ZERO);
    }

    /// A key that is queued already keeps the higher priority and the earlier time.
    pub fn add_after(&self, key: &K, priority: Priority, delay: Duration) {
        let mut state = self.state.lock();
        state.sequence += 1;
        let mut entry = Entry {
            slot: (Instant::now() + delay.min(MAX_REQUEUE), state.sequence),
            priority,
            delayed: !delay.is_zero(),
        };
        let old = state.entries.get(key).copied();
        self.count(|metrics| match (entry.delayed, old) {
            (true, _) => metrics.retries.inc(),
            (false, Some(Entry { delayed: false, .. })) => {}
            (false, _) => metrics.adds.inc(),
        });
        if let Some(old) = old {
            let promoted = priority < old.priority;
            if old.slot <= entry.slot && !promoted {
                return;
            }
            self.unplace(&mut state, key, old);
            entry.priority = priority.min(old.priority);
            // A ready key that is promoted goes to the back of its new level.
            entry.delayed &= old.delayed;
            entry.slot = if old.delayed { old.slot.min(entry.slot) } else { (Instant::now(), entry.slot.1) };
        }
        self.place(&mut state, key, entry);
    }

    /// Drops a key's timer.
    pub fn cancel_delay(&self, key: &K) {
        let mut state = self.state.lock();
        if let Some(entry) = state.entries.get(key).copied().filter(|entry| entry.delayed) {
            self.unplace(&mut state, key, entry);
        }
    }

    /// Waits for the next key. One task at a time may call this.
    pub async fn take(self: &Arc<Self>) -> Taken<K> {
        loop {
            match self.try_take() {
                Ok(taken) => return taken,
                Err(Some(next_due)) => drop(tokio::time::timeout_at(next_due, self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }

    /// The ages of the running keys, in seconds.
    pub fn running_ages(&self) -> Vec<f64> {
        self.state.lock().running.values().map(|since| since.elapsed().as_secs_f64()).collect()
    }

    /// Without a ready key, gives the time at which the first timer is due.
    fn try_take(self: &Arc<Self>) -> Result<Taken<K>, Option<Instant>> {
        let now = Instant::now();
        let mut state = self.state.lock();
        while let Some((_, key)) =
            state.delayed.first_entry().filter(|first| first.key().0 <= now).map(|due| due.remove_entry())
        {
            if let Some(entry) = state.entries.get(&key).copied() {
                self.count(|metrics| metrics.adds.inc());
                self.place(&mut state, &key, Entry { delayed: false, ..entry });
            }
        }
        let aged = state.ready[1].first_key_value().is_some_and(|((since, _), _)| now - *since >= AGED_AFTER);
        state.turns_since_aged = if aged { (state.turns_since_aged + 1) % AGED_TURN } else { 0 };
        let background = state.ready[0].is_empty() || (aged && state.turns_since_aged == 0);
        let priority = if background { Priority::Background } else { Priority::Change };
        let Some(((since, _), key)) = state.ready[priority as usize].pop_first() else {
            if state.entries.is_empty() {
                state.entries.shrink_to(64);
            }
            return Err(state.delayed.first_key_value().map(|((due, _), _)| *due));
        };
        state.entries.remove(&key);
        state.running.insert(key.clone(), now);
        self.count(|metrics| {
            metrics.depth[priority as usize].dec();
            metrics.queue_time.observe((now - since).as_secs_f64());
        });
        Ok(Taken { queue: self.clone(), key, priority })
    }

    fn place(&self, state: &mut State<K>, key: &K, entry: Entry) {
        state.entries.insert(key.clone(), entry);
        if state.running.contains_key(key) {
            return;
        }
        if entry.delayed {
            state.delayed.insert(entry.slot, key.clone());
        } else {
            state.ready[entry.priority as usize].insert(entry.slot, key.clone());
            self.count(|metrics| metrics.depth[entry.priority as usize].inc());
        }
        self.changed.notify_one();
    }

    fn unplace(&self, state: &mut State<K>, key: &K, entry: Entry) {
        state.entries.remove(key);
        state.delayed.remove(&entry.slot);
        if state.ready[entry.priority as usize].remove(&entry.slot).is_some() {
            self.count(|metrics| metrics.depth[entry.priority as usize].dec());
        }
    }

    fn count(&self, with: impl Fn(&ControllerMetrics)) {
        self.metrics.iter().for_each(with);
    }
}

impl<K: Clone + Eq + Hash> Drop for Taken<K> {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        if let Some(since) = state.running.remove(&self.key) {
            self.queue.count(|metrics| metrics.work_time.observe(since.elapsed().as_secs_f64()));
        }
        if let Some(mut entry) = state.entries.get(&self.key).copied() {
            if !entry.delayed {
                // It goes behind the keys that became ready while it ran.
                state.sequence += 1;
                entry.slot = (Instant::now(), state.sequence);
            }
            self.queue.place(&mut state, &self.key, entry);
        }
    }
}
