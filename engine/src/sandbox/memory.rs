//! One budget for all of a run's memories and tables, within its module's share of the sandbox's.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use crate::units::show_bytes;

/// What every run may take whatever the others hold, so that a small guest never fails for a greedy one.
const GUARANTEED: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum OutOfMemory {
    #[error("the run needed more than its {} of memory (spec.limits.memory)", show_bytes(*.0))]
    Run(usize),
    #[error("the run needed more memory while other runs held what the engine allows (--max-guest-memory)")]
    Shared,
}

/// A count of bytes in use, with its limit.
pub(super) type Pool = (Arc<AtomicUsize>, usize);

pub(super) struct Budget {
    limit: usize,
    used: usize,
    /// The module's, then the sandbox's. What passes the guarantee is drawn from both.
    pools: [Pool; 2],
    drawn: [usize; 2],
}

impl Budget {
    pub fn new(limit: usize, pools: [Pool; 2]) -> Self {
        Self { limit, used: 0, pools, drawn: [0; 2] }
    }

    pub fn used(&self) -> usize {
        self.used.min(self.limit)
    }

    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.used = self.used.saturating_add(bytes);
        if self.used > self.limit {
            return Err(OutOfMemory::Run(self.limit).into());
        }
        for ((in_use, limit), drawn) in self.pools.iter().zip(&mut self.drawn) {
            let more = self.used.saturating_sub(GUARANTEED) - *drawn;
            let within = |held: usize| Some(held + more).filter(|total| total <= limit);
            in_use.fetch_update(Ordering::AcqRel, Ordering::Acquire, within).map_err(|_| OutOfMemory::Shared)?;
            *drawn += more;
        }
        Ok(true)
    }
}

impl wasmtime::ResourceLimiter for Budget {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        for ((in_use, _), drawn) in self.pools.iter().zip(self.drawn) {
            in_use.fetch_sub(drawn, Ordering::AcqRel);
        }
    }
}
