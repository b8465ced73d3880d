//! The [`Reconciler`] that takes a fresh instance of a module for each call.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use trimtab_core::{HostError, Object, ObjectRef, Outcome, Reconciler, Result, Run, Setup, limits, text::cut};
use wasmtime::{Store, Trap, UpdateDeadline, component::Instance};

use super::{
    bindings::types,
    cpu::{self, OutOfTime},
    hooks::exports,
    host::Host,
    linked::Linked,
    memory::{Budget, OutOfMemory},
    module::{Loaded, Module},
};
use crate::{
    controller::{PANIC, TIMEOUT},
    units::show_duration,
};

/// Bytes that one call may copy out of the guest, in all its arguments together.
const CALL_BYTES: usize = 2 * limits::ARGUMENT_BYTES;

/// What each run may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limits {
    pub memory: usize,
    pub cpu_time: Duration,
    pub timeout: Duration,
    pub host_calls: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 128 << 20,
            cpu_time: Duration::from_secs(5),
            timeout: Duration::from_secs(60),
            host_calls: Setup::DEFAULT_HOST_CALLS,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Slot {
    Run,
    Hook,
    Webhook,
}

pub(super) struct Guest {
    module: Arc<Loaded>,
    limits: Limits,
    heavy: Arc<AtomicBool>,
}

impl Guest {
    pub fn new(module: &Module, limits: Limits) -> Self {
        Self { module: module.0.clone(), limits, heavy: Arc::default() }
    }

    async fn occupy(&self, slot: Slot) -> [Option<OwnedSemaphorePermit>; 2] {
        let runtime = &self.module.runtime;
        let take = async |slots: &Arc<Semaphore>| slots.clone().acquire_owned().await.ok();
        match slot {
            Slot::Hook => return [take(&runtime.hook_slots).await, None],
            Slot::Webhook => return [take(&self.module.webhook_slots).await, take(&runtime.webhook_slots).await],
            Slot::Run => {}
        }
        let share = tokio::select! {
            biased;
            own = take(&self.module.own_slot) => own,
            extra = take(&runtime.extra_slots) => extra,
        };
        [share, take(&runtime.run_slots).await]
    }

    /// Calls into a fresh instance. A trapped one is unsafe to enter again, and none is ever reused.
    pub async fn call<T: Send + 'static>(
        &self,
        run: &Run,
        slot: Slot,
        export: impl for<'a> FnOnce(&'a Linked, &'a mut Store<Host>, Instance) -> BoxFuture<'a, wasmtime::Result<T>>
        + Send
        + 'static,
    ) -> Result<T> {
        let permits = self.occupy(slot).await;
        let linked = self.module.resident.linked().await.map_err(|error| HostError::unavailable(error.to_string()))?;
        let (module, hosted, memory) = (self.module.clone(), run.share(), self.limits.memory);
        let work = Box::pin(async move {
            let _permits = permits;
            let (runtime, shared) = (&module.runtime, module.runtime.options.max_guest_memory);
            let budget = Budget::new(
                memory,
                [(module.memory_in_use.clone(), (shared / 2).max(memory)), (runtime.memory_in_use.clone(), shared)],
            );
            let mut store = Store::new(&runtime.engine, Host { run: hosted, budget, panic: None, wasi: None });
            store.limiter(|host| &mut host.budget);
            store.set_hostcall_fuel(CALL_BYTES);
            store.set_epoch_deadline(1);
            // wasmtime's own yield may resume the same guest at once, and starve the timers.
            store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
            let called = match linked.template.instantiate_async(&mut store).await {
                Ok(instance) => export(&linked, &mut store, instance).await,
                Err(error) => Err(error),
            };
            let host = store.data_mut();
            host.run.charge(Duration::ZERO, host.budget.used());
            let last_words = host.wasi.take().map(|wasi| wasi.finish(&host.run)).filter(|words| !words.is_empty());
            called.map_err(|error| explain(&error, host.panic.take().or(last_words)))
        });
        let allowance = if slot == Slot::Webhook { cpu::WEBHOOK_ALLOWANCE } else { cpu::ALLOWANCE };
        let (ended, used) = self.module.runtime.scheduler.run(work, allowance, self.limits.cpu_time, &self.heavy).await;
        run.charge(used, 0);
        ended.unwrap_or_else(|OutOfTime| {
            let limit = show_duration(self.limits.cpu_time);
            Err(HostError::new(
                504,
                TIMEOUT,
                format!("the run used more than its {limit} of CPU time (spec.limits.cpuTime)"),
            ))
        })
    }

    async fn run_export(&self, run: &Run, context: Value, finalizing: bool) -> Result<Outcome> {
        let (subject, context) = (run.subject().json().to_owned(), context.to_string());
        let returned = self.call(run, Slot::Run, move |linked, store, instance| {
            Box::pin(async move {
                let exports = linked.reconciler.load(&mut *store, &instance)?;
                match finalizing {
                    true => exports.call_finalize(store, &subject, &context).await,
                    false => exports.call_reconcile(store, &subject, &context).await,
                }
            })
        });
        let (outcome, progress) = match returned.await? {
            types::Outcome::Done(progress) => (Outcome::done(), progress),
            types::Outcome::Waiting(progress) => (Outcome::waiting(""), progress),
            types::Outcome::Failed(progress) => (Outcome::failed(""), progress),
            types::Outcome::Stalled(progress) => (Outcome::stalled(""), progress),
        };
        let Details { exact } = trimtab_core::json::options(progress.details.as_deref())?;
        let mut outcome = outcome.reason(progress.reason).message(progress.message);
        (outcome.after, outcome.exact) = (progress.after_ms.map(Duration::from_millis), exact);
        Ok(outcome)
    }
}

/// An outcome's `details`.
#[derive(Default, serde::Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Details {
    exact: bool,
}

#[async_trait]
impl Reconciler for Guest {
    async fn reconcile(&self, run: &Run) -> Result<Outcome> {
        self.run_export(run, run.context(), false).await
    }

    async fn finalize(&self, run: &Run) -> Result<Outcome> {
        self.run_export(run, run.finalize_context(), true).await
    }

    async fn map_event(
        &self,
        run: &Run,
        watch: &str,
        before: Option<&Object>,
        after: Option<&Object>,
    ) -> Result<Vec<ObjectRef>> {
        let (watch, before, after, context) =
            (watch.to_owned(), before.cloned(), after.cloned(), run.context().to_string());
        let mapped = self.call(run, Slot::Hook, move |linked, store, instance| {
            Box::pin(async move {
                let (before, after) =
                    (before.map(|object| object.json().to_owned()), after.map(|object| object.json().to_owned()));
                exports(linked, store, &instance)?
                    .call_map_event(store, &watch, before.as_ref(), after.as_ref(), &context)
                    .await
            })
        });
        let targets =
            mapped.await?.map_err(|refusal| HostError::new(500, "Failed", cut(&refusal, limits::LOG_BYTES)))?;
        Ok(targets.into_iter().map(Into::into).collect())
    }
}

/// Why an instance ended, in words for the object's condition.
fn explain(error: &wasmtime::Error, panic: Option<String>) -> HostError {
    let cause = error.root_cause().to_string();
    match (error.downcast_ref::<OutOfMemory>(), error.downcast_ref::<HostError>(), error.downcast_ref::<Trap>(), panic)
    {
        (Some(shared @ OutOfMemory::Shared), ..) => HostError::unavailable(shared.to_string()),
        (Some(own), ..) => HostError::limit(own.to_string()),
        (_, Some(refusal), ..) => refusal.clone(),
        (.., Some(message)) => HostError::new(500, PANIC, message),
        (.., Some(Trap::StackOverflow), _) => {
            HostError::new(500, PANIC, "the module overflowed its stack; it may recurse without end")
        }
        _ if cause.contains("fuel") => {
            HostError::limit(format!("the module passed more than {CALL_BYTES} bytes in one call"))
        }
        _ => HostError::new(500, PANIC, format!("the module trapped: {}", cut(&cause, 1024))),
    }
}
