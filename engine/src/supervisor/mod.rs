//! The WasmController kind. Two native controllers serve it: a reconciler on the leader decides what
//! runs and records that in `status.active`, and a loader on each standby follows the record.

pub(crate) mod api;
mod checks;
mod crds;
mod gate;
mod holders;
mod hosting;
mod loader;
mod reconciler;
mod removal;
mod rights;
mod secrets;
mod settings;
mod sources;
pub(crate) mod webhooks;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub(crate) use holders::{Holders, remove_finalizer};
use hosting::Slot;
use parking_lot::Mutex;
pub(crate) use rights::Rights;
pub(crate) use settings::Policy;
use trimtab_core::{Key, manifest::Predicate, names::Names, reason};
use webhooks::Webhooks;

use crate::{
    Backoff, ControllerSpec, Engine, Error, Sandbox, Stage,
    controller::Scope,
    module::{Archive, ModuleDirectory},
    outside::AllowedHosts,
};

/// Marks the WasmControllers that `trimtab dev` serves, which other engines leave alone.
pub(crate) const DEV_LABEL: &str = "trimtab.dev/dev";
/// The finalizer on every WasmController is derived from this name.
const RECONCILER: &str = "wasmcontroller";
const LOADER: &str = "wasmcontroller-loader";
/// A compilation holds a worker for long, and must not hold up other WasmControllers.
const WORKERS: usize = 64;

/// The names under which the engine writes to WasmControllers.
pub(crate) fn own_names() -> Names {
    Names::new(&Key::new(None, RECONCILER), RECONCILER)
}

/// What an engine needs in order to serve WasmControllers.
pub(crate) struct Equipment {
    pub sandbox: Sandbox,
    pub archive: Archive,
    pub directory: Option<ModuleDirectory>,
    pub policy: Policy,
    pub hosts: AllowedHosts,
    pub webhooks: Option<Arc<Webhooks>>,
}

pub(crate) struct Supervisor {
    engine: Engine,
    sandbox: Sandbox,
    archive: Archive,
    directory: Option<Arc<ModuleDirectory>>,
    policy: Policy,
    hosts: AllowedHosts,
    webhooks: Option<Arc<Webhooks>>,
    slots: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<Slot>>>>,
    /// Held from checking for a rival status owner until the claim is stored.
    claiming: tokio::sync::Mutex<()>,
}

impl Supervisor {
    /// Serves the WasmControllers in `shard`.
    pub fn install(engine: &Engine, equipment: Equipment, shard: &Scope) -> Result<(), Error> {
        let Equipment { sandbox, archive, directory, policy, hosts, webhooks } = equipment;
        let (slots, claiming) = Default::default();
        let supervisor = Arc::new(Self {
            engine: engine.clone(),
            sandbox,
            archive,
            directory: directory.map(Arc::new),
            policy,
            hosts,
            webhooks,
            slots,
            claiming,
        });
        let kind = api::resource().kind.clone();
        let reconciler = ControllerSpec::new(RECONCILER, &kind, reconciler::Leading(supervisor.clone()))
            .status(true)
            .with_finalizer()
            .object_metrics();
        let loader = ControllerSpec::new(LOADER, &kind, loader::Following(supervisor.clone()))
            .predicates([Predicate::Any])
            .report_gone();
        for spec in [reconciler, loader.leader_election(false)] {
            let mut spec = spec.workers(WORKERS).cache_sync_timeout(Duration::MAX);
            spec = spec.rate_limiter(Backoff::new(Duration::from_millis(100), Duration::from_secs(30)));
            (spec.scope, spec.unconfined) = (shard.clone(), true);
            engine.start(spec)?;
        }
        let watcher = supervisor.clone();
        engine.add_task(Stage::Server, |stop| async move {
            tokio::select! {
                () = stop.stopped() => {}
                _ = async { tokio::join!(watcher.follow_files(), watcher.follow_trust(), watcher.report_start()) } => {}
            }
            Ok(())
        });
        Ok(())
    }

    fn wake(engine: &Engine, key: &Key) {
        // Either is gone only while the engine stops.
        [RECONCILER, LOADER].iter().for_each(|name| drop(engine.enqueue(name, key)));
    }

    async fn follow_files(&self) {
        let Some(directory) = &self.directory else { return };
        loop {
            directory.changed().await;
            let slots = self.slots.lock().clone();
            // A slot that is busy may be reading its file at this moment.
            let uses_file = |slot: &tokio::sync::Mutex<Slot>| slot.try_lock().map_or(true, |slot| slot.reads_file);
            slots.iter().filter(|(_, slot)| uses_file(slot)).for_each(|(key, _)| Self::wake(&self.engine, key));
        }
    }

    /// A new certificate must get into every registration.
    async fn follow_trust(&self) {
        let Some(mut trust) = self.webhooks.as_ref().map(|webhooks| webhooks.trust.subscribe()) else { return };
        while trust.changed().await.is_ok() {
            let keys: Vec<Key> = self.slots.lock().keys().cloned().collect();
            keys.iter().for_each(|key| Self::wake(&self.engine, key));
        }
    }

    /// Says why nothing happens, until the WasmControllers can be listed.
    async fn report_start(&self) {
        let Some(mut health) = self.engine.health(RECONCILER) else { return };
        while health.changed().await.is_ok() {
            let problem = health.borrow_and_update().problem.clone();
            match problem {
                Some(problem) if problem.is(reason::UNKNOWN_KIND) => {
                    tracing::warn!(
                        "waiting for the WasmController CRD; install it with `trimtab crd | kubectl apply -f -`"
                    );
                }
                // The informer reports its own failures.
                Some(problem) if problem.is(reason::NOT_SYNCED) => {}
                Some(problem) => tracing::warn!(error = %problem, "cannot watch WasmControllers; trying again"),
                None => tracing::info!("watching WasmControllers"),
            }
        }
    }
}
