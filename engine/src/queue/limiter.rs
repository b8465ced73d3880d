//! How long a failed key waits.

use std::{collections::HashMap, hash::Hash, time::Duration};

use parking_lot::Mutex;

use crate::bucket::Bucket;

/// Chooses the pause before a retry. It never delays a change or a requested requeue.
pub trait RateLimiter: Send + Sync {
    /// `earlier_failures` is 0 for a key's first failure since its last success.
    fn delay(&self, earlier_failures: u32) -> Duration;
}

/// A delay that doubles with each failure of a key, and optionally a limit on all retries together.
#[derive(Debug)]
pub struct Backoff {
    base: Duration,
    max: Duration,
    bucket: Option<Mutex<Bucket>>,
}

impl Backoff {
    /// From `base` up to `max`.
    pub fn new(base: Duration, max: Duration) -> Self {
        Self { base, max, bucket: None }
    }

    /// Also keeps the retries of all keys to `per_second`, after a burst. The longer delay counts.
    #[must_use]
    pub fn with_bucket(mut self, per_second: f64, burst: u32) -> Self {
        self.bucket = Some(Mutex::new(Bucket::new(per_second, burst)));
        self
    }
}

/// 5 ms to 1000 s, and 10 retries a second after a burst of 100.
impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(5), Duration::from_secs(1000)).with_bucket(10.0, 100)
    }
}

impl RateLimiter for Backoff {
    fn delay(&self, earlier_failures: u32) -> Duration {
        let doubled = (0..earlier_failures.min(128)).fold(self.base, |delay, _| delay.saturating_mul(2));
        doubled.min(self.max).max(self.bucket.as_ref().map_or(Duration::ZERO, |bucket| bucket.lock().reserve()))
    }
}

/// The failures of each key since its last success. They outlive a change of limiter.
pub(crate) struct Retries<K>(Mutex<HashMap<K, u32>>);

impl<K> Default for Retries<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> Retries<K> {
    /// Counts a failure and gives the pause before the retry.
    pub fn fail(&self, key: &K, limiter: &dyn RateLimiter) -> Duration {
        let earlier = self.count(key);
        self.0.lock().insert(key.clone(), earlier.saturating_add(1));
        limiter.delay(earlier)
    }

    pub fn count(&self, key: &K) -> u32 {
        self.0.lock().get(key).copied().unwrap_or(0)
    }

    pub fn forget(&self, key: &K) {
        self.0.lock().remove(key);
    }
}
