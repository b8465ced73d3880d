//! Looking into a running controller: its figures, and one object's last run.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use trimtab_core::{HostError, Key, ObjectRef, Result, reason, recording::Recording};

use super::{
    Engine,
    journal::{Cause, Entry},
    live::Hold,
    running::Controller,
    wake::concerns,
    watch_set::Obstacle,
};
use crate::{cache::Interest, cluster::Resource, queue::Priority, telemetry::STATES};

const MAX_WAITS: usize = 100;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Figures {
    pub controller: String,
    pub kind: String,
    /// By how each one's last run ended.
    pub objects: BTreeMap<String, i64>,
    pub queued: i64,
    pub running: i64,
    pub runs: u64,
    pub errors: u64,
    pub writes: u64,
    pub cpu_seconds: f64,
    pub runs_per_second: f64,
    pub errors_per_second: f64,
    pub writes_per_second: f64,
    pub cpu_cores: f64,
    /// The most that one run has taken since the last reload.
    pub memory_bytes: i64,
}

/// Something whose change wakes an object, beside the object itself and its children.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Wait {
    /// The name is empty for a selection, a kind or a right.
    pub object: ObjectRef,
    pub what: String,
}

#[derive(Clone)]
pub(crate) struct Insight(Arc<Controller>);

impl Engine {
    pub(crate) fn insights(&self) -> Vec<Insight> {
        let mut running = self.controllers();
        running.retain(|controller| !controller.stop.is_cancelled());
        running.sort_by(|a, b| a.name.cmp(&b.name));
        running.into_iter().map(Insight).collect()
    }

    /// Each run from now on, with its controller's name.
    pub(crate) fn runs(&self) -> broadcast::Receiver<(String, Arc<Entry>)> {
        self.hub().runs.subscribe()
    }
}

impl Insight {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The WasmController, or a native controller's own name.
    pub fn owner(&self) -> Key {
        self.0.plan().setup.owner.clone()
    }

    pub fn user(&self) -> Option<String> {
        self.0.plan().spec.user.clone()
    }

    /// The digest of its module; empty for a native controller.
    pub fn digest(&self) -> String {
        self.0.plan().spec.digest.clone()
    }

    /// The supervisor's loader, which only follows what its reconciler decided.
    pub fn is_follower(&self) -> bool {
        let spec = &self.0.plan().spec;
        spec.unconfined && !spec.needs_leadership
    }

    pub async fn resource(&self) -> Result<Arc<Resource>> {
        self.0.taps.resolve(&self.0.plan().kind).await
    }

    pub fn reconciles(&self, key: &Key) -> bool {
        let plan = self.0.plan();
        self.0.subject(&plan, key).ok().flatten().is_some_and(|object| concerns(&plan, &object))
    }

    pub fn figures(&self) -> Figures {
        let (metrics, now, plan) = (&self.0.metrics, Instant::now(), self.0.plan());
        let [runs, errors, writes, cpu] = self.0.journal.lock().rates.each_ref().map(|rate| rate.at(now));
        Figures {
            controller: plan.setup.manifest.name.clone(),
            kind: plan.kind.name().into(),
            objects: STATES.iter().zip(&metrics.objects).map(|(state, count)| ((*state).into(), count.get())).collect(),
            queued: metrics.depth.iter().map(|depth| depth.get()).sum(),
            running: metrics.active_workers.get(),
            runs: metrics.results.iter().map(|count| count.get()).sum(),
            errors: metrics.errors.get(),
            writes: metrics.writes.get(),
            cpu_seconds: metrics.cpu_seconds.get(),
            runs_per_second: runs,
            errors_per_second: errors,
            writes_per_second: writes,
            cpu_cores: cpu,
            memory_bytes: metrics.peak_memory.get(),
        }
    }

    pub fn last_run(&self, key: &Key) -> Option<Arc<Entry>> {
        self.0.journal.lock().last_run(key)
    }

    pub fn waits(&self, key: &Key) -> Vec<Wait> {
        let holds = self.0.states.lock().get(key).map(|state| state.holds.clone()).unwrap_or_default();
        let mut waits: Vec<Wait> = holds.iter().filter_map(wait).take(MAX_WAITS).collect();
        waits.sort_by(|a, b| a.object.cmp(&b.object));
        waits
    }

    /// Runs the object now, as a live run.
    pub async fn record(&self, key: &Key) -> Result<Recording> {
        if !self.0.may_work() {
            return Err(HostError::new(
                409,
                reason::CONFLICT,
                format!("{} is suspended, or this replica does not lead", self.0.name),
            ));
        }
        let (sender, recorded) = tokio::sync::oneshot::channel();
        {
            let mut journal = self.0.journal.lock();
            let waiting = journal.recorders.entry(key.clone()).or_default();
            waiting.retain(|earlier| !earlier.is_closed());
            waiting.push(sender);
        }
        self.0.wake(key, Priority::Change, None, Cause::Requested);
        let gone = |_| HostError::new(410, reason::GONE, format!("{key} or its controller went away before it ran"));
        let mut recording = recorded.await.map_err(gone)??;
        recording.module = self.digest();
        Ok(recording)
    }
}

fn wait(hold: &Hold) -> Option<Wait> {
    let within = |kind: &trimtab_core::Kind, namespace: &Option<String>| kind.at(&Key::new(namespace.as_deref(), ""));
    let (object, what) = match hold {
        Hold::Read(tap, interest) => {
            let kind = tap.0.upgrade()?.kind().clone();
            match interest {
                Interest::Name(key) => (kind.at(key), "a change".into()),
                Interest::Selection(filter) if filter.labels.is_empty() => {
                    (within(&kind, &filter.namespace), "a change".into())
                }
                Interest::Selection(filter) => {
                    (within(&kind, &filter.namespace), format!("a change among {}", filter.labels))
                }
                Interest::Sync => (kind.named(""), "its first list".into()),
                Interest::Presence => return None,
            }
        }
        Hold::Blocked(obstacle) => match &**obstacle {
            Obstacle::Absent(kind) => (kind.named(""), "the kind to be served".into()),
            Obstacle::Denied(resource, namespace) => {
                (within(&resource.kind, namespace), "the right to list and watch".into())
            }
        },
        Hold::Watch(watch) => (watch.kind().named(""), format!("an event on the watch {:?}", watch.name())),
    };
    Some(Wait { object, what })
}
