//! Turns a reconciler's panic or overrun into an outcome, so that the object still hears of it.

use std::panic::AssertUnwindSafe;

use async_trait::async_trait;
use futures::FutureExt;
use trimtab_core::{HostError, Object, ObjectRef, Outcome, Reconciler, Result, Run};

use super::ControllerSpec;
use crate::units::show_duration;

/// The reason of a run that panicked or trapped.
pub(crate) const PANIC: &str = "Panic";
/// The reason of a run that ran out of time.
pub(crate) const TIMEOUT: &str = "TimeLimit";

pub(crate) struct Guarded<'a>(pub &'a ControllerSpec);

impl Guarded<'_> {
    async fn guard<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let caught = AssertUnwindSafe(call).catch_unwind();
        let ended = match self.0.timeout {
            None => caught.await,
            Some(limit) => tokio::time::timeout(limit, caught).await.map_err(|_| {
                HostError::new(
                    504,
                    TIMEOUT,
                    format!("the run did not end within its timeout of {}", show_duration(limit)),
                )
            })?,
        };
        ended.unwrap_or_else(|payload| {
            let text = payload
                .downcast_ref::<String>()
                .map(String::as_str)
                .or_else(|| payload.downcast_ref::<&str>().copied());
            Err(HostError::new(500, PANIC, format!("panicked: {}", text.unwrap_or("no message"))))
        })
    }
}

#[async_trait]
impl Reconciler for Guarded<'_> {
    async fn reconcile(&self, run: &Run) -> Result<Outcome> {
        self.guard(self.0.reconciler.reconcile(run)).await
    }

    async fn finalize(&self, run: &Run) -> Result<Outcome> {
        self.guard(self.0.reconciler.finalize(run)).await
    }

    async fn gone(&self, run: &Run) -> Result<Outcome> {
        self.guard(self.0.reconciler.gone(run)).await
    }

    async fn map_event(
        &self,
        run: &Run,
        watch: &str,
        before: Option<&Object>,
        after: Option<&Object>,
    ) -> Result<Vec<ObjectRef>> {
        self.guard(self.0.reconciler.map_event(run, watch, before, after)).await
    }
}
