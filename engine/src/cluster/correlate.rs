//! Turns a stream of events into few writes: similar ones are combined, repeats are counted, and
//! floods are filtered.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use lru::LruCache;
use tokio::time::Instant;
use trimtab_core::{
    limits,
    report::{Event, Severity},
    text::cut,
};

use crate::bucket::Bucket;

const REMEMBERED_KEYS: usize = 4096;
const SIMILAR_BEFORE_COMBINING: usize = 10;
const SIMILAR_WINDOW: Duration = Duration::from_secs(600);
const SPAM_BURST: u32 = 25;
const SPAM_PER_SECOND: f64 = 1.0 / 300.0;

/// The Event object that stands for a run of repeats.
#[derive(Clone, Debug)]
pub(super) struct Series {
    pub name: String,
    pub count: u32,
    pub first_seen: jiff::Timestamp,
}

/// Keys are hashes, so that what is remembered does not grow with the text.
pub(super) struct Correlator {
    hasher: RandomState,
    similar: LruCache<u64, (VecDeque<u64>, Instant)>,
    series: LruCache<u64, Series>,
    spam: LruCache<u64, Bucket>,
}

impl Default for Correlator {
    fn default() -> Self {
        // Unbounded and trimmed by hand, since a bounded one allocates its whole size at once.
        Self {
            hasher: RandomState::new(),
            similar: LruCache::unbounded(),
            series: LruCache::unbounded(),
            spam: LruCache::unbounded(),
        }
    }
}

fn entry<V>(cache: &mut LruCache<u64, V>, key: u64, new: impl FnOnce() -> V) -> &mut V {
    if cache.len() >= REMEMBERED_KEYS && !cache.contains(&key) {
        cache.pop_lru();
    }
    cache.get_or_insert_mut(key, new)
}

impl Correlator {
    /// The series to write the event to, or none if it is filtered. May change its message.
    pub fn admit(&mut self, event: &mut Event) -> Option<Series> {
        let spam_key = self.hasher.hash_one((&event.regarding, &event.uid, event.severity == Severity::Warning));
        let similar_key = self.hasher.hash_one((spam_key, &event.reason));
        let exact_key = self.hasher.hash_one((similar_key, &event.message));

        let (messages, last_seen) = entry(&mut self.similar, similar_key, || (VecDeque::new(), Instant::now()));
        if std::mem::replace(last_seen, Instant::now()).elapsed() > SIMILAR_WINDOW {
            messages.clear();
        }
        if !messages.contains(&exact_key) {
            messages.push_back(exact_key);
        }
        let mut series_key = exact_key;
        if messages.len() >= SIMILAR_BEFORE_COMBINING {
            messages.pop_front();
            event.message =
                cut(&format!("(combined from similar events): {}", event.message), limits::EVENT_BYTES).into();
            series_key = similar_key;
        }

        let series = entry(&mut self.series, series_key, || {
            let now = jiff::Timestamp::now();
            Series { name: event_name(&event.regarding.name, now), count: 0, first_seen: now }
        });
        series.count = series.count.saturating_add(1);
        entry(&mut self.spam, spam_key, || Bucket::new(SPAM_PER_SECOND, SPAM_BURST)).take().then(|| series.clone())
    }
}

fn event_name(object: &str, now: jiff::Timestamp) -> String {
    let plain = object.len() <= 230
        && object.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-.".contains(&b));
    if plain { format!("{object}.{:x}", now.as_nanosecond()) } else { crate::uuid() }
}

#[cfg(test)]
mod tests {
    use trimtab_core::Kind;

    use super::*;

    fn event(message: &str) -> Event {
        Event::new(Kind::new("v1", "Pod").named("a"), Severity::Warning, "Failed", message)
    }

    #[tokio::test(start_paused = true)]
    async fn repeats_are_counted_even_while_the_spam_filter_holds_them_back() {
        let mut correlator = Correlator::default();
        let sent: Vec<_> = (0..30).filter_map(|_| correlator.admit(&mut event("same"))).collect();
        assert_eq!(sent.len(), 25);
        assert!(sent.iter().all(|series| series.name == sent[0].name));
        tokio::time::advance(Duration::from_secs(301)).await;
        assert_eq!(correlator.admit(&mut event("same")).unwrap().count, 31);
    }

    #[tokio::test(start_paused = true)]
    async fn the_tenth_distinct_message_is_combined_until_the_window_passes() {
        let mut correlator = Correlator::default();
        let mut admit = |n: u32| {
            let mut event = event(&format!("try {n}"));
            (correlator.admit(&mut event).unwrap().count, event.message)
        };
        (1..=9).for_each(|n| assert_eq!(admit(n), (1, format!("try {n}"))));
        assert_eq!(admit(10), (1, "(combined from similar events): try 10".into()));
        assert_eq!(admit(11), (2, "(combined from similar events): try 11".into()));
        tokio::time::advance(Duration::from_secs(601)).await;
        assert_eq!(admit(12), (1, "try 12".into()));
    }
}
