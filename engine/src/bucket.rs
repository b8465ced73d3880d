//! The token bucket behind every rate limit.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    per_second: f64,
    burst: f64,
    /// Negative while in debt.
    tokens: f64,
    counted_at: Instant,
}

impl Bucket {
    /// Starts full.
    pub fn new(per_second: f64, burst: u32) -> Self {
        Self { per_second, burst: burst.into(), tokens: burst.into(), counted_at: Instant::now() }
    }

    fn refill(&mut self) {
        let now = Instant::now();
        self.tokens = self.burst.min(self.tokens + (now - self.counted_at).as_secs_f64() * self.per_second);
        self.counted_at = now;
    }

    /// Takes a token, going into debt if need be, and says how long to wait for it.
    pub fn reserve(&mut self) -> Duration {
        self.refill();
        self.tokens -= 1.0;
        if self.tokens >= 0.0 {
            return Duration::ZERO;
        }
        Duration::try_from_secs_f64(-self.tokens / self.per_second)
            .unwrap_or(Duration::MAX)
            .min(trimtab_core::limits::MAX_REQUEUE)
    }

    /// Takes a token if there is one.
    pub fn take(&mut self) -> bool {
        self.refill();
        let available = self.tokens >= 1.0;
        self.tokens -= f64::from(u8::from(available));
        available
    }
}
