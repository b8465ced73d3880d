//! A module's exports, called in this process.

use std::task::{Context, Poll, Waker};

use async_trait::async_trait;
use serde_json::Value;
use trimtab_core::{Outcome, Reconciler, Result, Run};

use super::host::serving;
use crate::export::{self, Module};

#[derive(Clone, Copy)]
pub(super) struct Native {
    pub describe: fn() -> Value,
    pub run: fn(&str, &str, bool) -> Outcome,
    pub admit: fn(&str, &str, &str) -> crate::Result<crate::host::hooks::Admitted>,
    pub convert: fn(&str, &str) -> crate::Result<String>,
}

impl Native {
    pub fn of<M: Module>() -> Self {
        Self {
            describe: export::describe::<M>,
            run: export::run::<M>,
            admit: export::admit::<M>,
            convert: export::convert::<M>,
        }
    }
}

#[async_trait]
impl Reconciler for Native {
    async fn reconcile(&self, run: &Run) -> Result<Outcome> {
        Ok(serving(run, || (self.run)(run.subject().json(), &run.context().to_string(), false)))
    }

    async fn finalize(&self, run: &Run) -> Result<Outcome> {
        Ok(serving(run, || (self.run)(run.subject().json(), &run.finalize_context().to_string(), true)))
    }
}

/// Executors refuse to nest, and a host call happens inside a run. Neither backend here ever waits.
pub(super) fn finish<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        if let Poll::Ready(done) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return done;
        }
    }
}
