//! Unit tests with plain `cargo test`: no cluster, and no WebAssembly.
//!
//! A [`Cluster`] runs the engine's own code for children, status, finalizers and events, over objects
//! in memory. It panics when a test misuses it, and lets a reconciler's panic through.
//!
//! ```
//! use k8s_openapi::api::core::v1::{ConfigMap, Secret};
//! use trimtab_sdk::{prelude::*, testing::Cluster};
//!
//! fn reconcile(secret: &Secret, ctx: &Context) -> Result<Action> {
//!     ctx.apply(&ConfigMap { metadata: named(secret.name_any()), ..Default::default() })?;
//!     Ok(Action::done())
//! }
//!
//! export_controllers!(Controller::new(reconcile).owns::<ConfigMap>());
//!
//! let mut cluster = Cluster::new(TrimtabModule);
//! let secret = cluster.apply(&Secret { metadata: named("token"), ..Default::default() });
//! cluster.settle();
//! assert!(cluster.get::<ConfigMap>("token").is_some());
//!
//! cluster.delete(secret);
//! assert!(cluster.get::<ConfigMap>("token").is_none());
//! ```

mod admission;
pub(crate) mod host;
mod native;
mod replay;
mod world;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::Resource;
use native::{Native, finish};
pub use replay::{Replayed, replay};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
pub use trimtab_core::report::Event;
use trimtab_core::{
    Input, Key, Object, Setup,
    backend::{Verb, Write},
    manifest::{ControllerManifest, Manifest},
    options::{PatchType, Propagation},
};
pub use world::Access;
use world::World;

use crate::{Action, HostError, Kind, ObjectRef, Request, Response, export::Module, host::decode, kind_of};

/// Rounds after which a module that still writes counts as never settling.
const MAX_ROUNDS: usize = 50;
/// 2030-01-01T00:00:00Z.
const START_MS: u64 = 1_893_456_000_000;

#[track_caller]
#[allow(clippy::panic, reason = "this is how a test fails")]
fn must<T>(doing: &str, result: Result<T, impl std::fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("cannot {doing}: {error}"),
    }
}

/// One module, and the objects that it works on. A namespace that is left out is `default`.
pub struct Cluster {
    module: Native,
    manifest: Manifest,
    config: Map<String, Value>,
    world: Arc<World>,
    /// Each object's last outcome, and its failures in a row.
    endings: BTreeMap<ObjectRef, (Action, u32)>,
    events: Vec<Event>,
    writes: Vec<ObjectRef>,
    runs: u64,
}

/// Setting the scene.
impl Cluster {
    /// An empty cluster for `TrimtabModule`, which [`export_controllers!`](crate::export_controllers)
    /// defines. Its clock stands at 2030-01-01T00:00:00Z.
    #[track_caller]
    pub fn new<M: Module>(_module: M) -> Self {
        let (module, world) = (Native::of::<M>(), Arc::<World>::default());
        let manifest = must("load the module", Manifest::parse(&(module.describe)().to_string()));
        {
            let mut parts = world.parts();
            parts.store = trimtab_core::memory::Store::new(&manifest, START_MS);
            parts.watches = manifest.controllers.iter().flat_map(|controller| controller.watches.clone()).collect();
        }
        let (config, endings, events, writes) = Default::default();
        Self { module, manifest, config, world, endings, events, writes, runs: 0 }
    }

    /// Sets the WasmController's `spec.config`.
    #[track_caller]
    pub fn configure(&mut self, config: &impl Serialize) {
        self.config = must("use the configuration", serde_json::to_value(config).and_then(serde_json::from_value));
    }

    /// Stores an object as `kubectl apply --server-side` would, and names it.
    #[track_caller]
    pub fn apply(&mut self, object: &impl Serialize) -> ObjectRef {
        must("apply the object", self.try_apply(object))
    }

    /// As [`Cluster::apply`], for an object that a webhook may deny.
    pub fn try_apply(&mut self, object: &impl Serialize) -> Result<ObjectRef, HostError> {
        let mut object: Value = decode(crate::host::encode(object)?)?;
        let text = |pointer: &str| {
            let absent = || HostError::bad_request(format!("the object has no {}", pointer[1..].replace('/', ".")));
            object.pointer(pointer).and_then(Value::as_str).ok_or_else(absent)
        };
        let mut target = Kind::new(text("/apiVersion")?, text("/kind")?).named(text("/metadata/name")?);
        target.namespace = text("/metadata/namespace").ok().map(Into::into);
        let target = self.locate(target);
        object["metadata"]["namespace"] = target.namespace.clone().into();
        let body = self.converted(self.admit(&target, object)?, &target.kind)?;
        self.write(&target, None, Verb::Patch { how: PatchType::Apply, body, force: true }).map(|()| target)
    }

    /// Applies each document in YAML text, such as `include_str!("../samples/hello.yaml")`, and names
    /// the last. A WasmController among them gives the configuration.
    #[track_caller]
    pub fn apply_yaml(&mut self, text: &str) -> ObjectRef {
        let mut last = Err("it holds no object");
        for document in must("read the YAML", serde_saphyr::from_multiple::<Value>(text.trim_start_matches('\u{feff}')))
        {
            match (document["kind"].as_str(), document["items"].as_array()) {
                (Some("WasmController"), _) => {
                    self.config = document["spec"]["config"].as_object().cloned().unwrap_or_default()
                }
                (Some("List"), Some(items)) => last = items.iter().fold(last, |_, item| Ok(self.apply(item))),
                _ if document.is_null() => {}
                _ => last = Ok(self.apply(&document)),
            }
        }
        must("use the YAML", last)
    }

    /// Changes an object by a merge patch, as another user.
    #[track_caller]
    pub fn edit(&mut self, target: ObjectRef, patch: Value) {
        let (asked, target) = (target.kind.clone(), self.locate(target));
        let mut object = self.object(asked.at(&target.key()));
        json_patch::merge(&mut object, &patch);
        let admitted = self.admit(&target, object).and_then(|object| self.converted(object, &target.kind));
        let body = json_patch::diff(&self.object(target.clone()), &must("edit the object", admitted));
        let verb = Verb::Patch { how: PatchType::Json, body: serde_json::json!(body), force: false };
        must("edit the object", self.write(&target, None, verb));
    }

    /// Merges fields into an object's status, as its own controller would.
    #[track_caller]
    pub fn edit_status(&mut self, target: ObjectRef, status: Value) {
        let verb = Verb::Patch { how: PatchType::Merge, body: serde_json::json!({"status": status}), force: false };
        must("edit the status", self.write(&self.locate(target), Some("status"), verb));
    }

    /// Deletes an object. What it owns goes as soon as it has no finalizer.
    #[track_caller]
    pub fn delete(&mut self, target: ObjectRef) {
        let (target, verb) = (self.locate(target), Verb::Delete { uid: None, propagation: Propagation::Background });
        must("delete the object", self.admit(&target, Value::Null).and_then(|_| self.write(&target, None, verb)));
    }

    /// Moves the clock. Nothing runs until you say so.
    pub fn advance(&mut self, time: Duration) {
        self.world.parts().store.now_ms += time.as_millis() as u64;
    }

    /// Makes the module's next such call on a kind fail with `error`.
    pub fn fail_next(&mut self, access: Access, kind: Kind, error: HostError) {
        self.world.parts().faults.push((access, kind, error));
    }

    /// Answers the module's outside calls from now on.
    pub fn serve(&mut self, server: impl FnMut(&Request) -> Response + Send + 'static) {
        self.world.parts().server = Some(Box::new(server));
    }
}

/// Running.
impl Cluster {
    /// Runs the module once over an object, and says how that ended. Of several controllers, the first
    /// that is not done speaks.
    #[track_caller]
    pub fn run(&mut self, target: ObjectRef) -> Action {
        let target = self.locate(target);
        let mut ending = Err(format!("{target} does not exist, or no controller selects it"));
        for controller in
            self.manifest.controllers.clone().iter().filter(|it| it.subject.kind().same_objects(&target.kind))
        {
            let earlier = ending.as_ref().ok().filter(|it: &&Action| it.verdict != crate::Verdict::Done).cloned();
            ending = earlier.or(self.run_one(controller, &target.key())).ok_or(()).or(ending);
        }
        must("run", ending)
    }

    /// Runs the module over every object, again and again, until a round writes nothing.
    ///
    /// # Panics
    /// If it still writes after 50 rounds.
    #[track_caller]
    pub fn settle(&mut self) {
        for _ in 0..MAX_ROUNDS {
            let before = (self.writes.len(), self.world.parts().faults.len());
            for controller in &self.manifest.controllers.clone() {
                let objects = must("list", self.world.parts().store.all(&controller.subject.kind()));
                objects.iter().for_each(|object| drop(self.run_one(controller, object.key())));
            }
            if before == (self.writes.len(), self.world.parts().faults.len()) {
                return;
            }
        }
        must(
            "settle",
            self.writes.last().map_or(Ok(()), |last| Err(format!("the module keeps writing, last to {last}"))),
        );
    }

    fn run_one(&mut self, controller: &ControllerManifest, key: &Key) -> Option<Action> {
        let (setup, target) = (self.setup(controller), controller.subject.kind().at(key));
        let subject = Object::from_tree(&self.tree(&target)).ok()?;
        if !controller.subject.selects(&subject) && !subject.has_finalizer(&setup.names.finalizer) {
            return None;
        }
        self.runs += 1;
        let (mut seed, target) = ([0; 32], self.locate(target));
        seed[..8].copy_from_slice(&self.runs.to_le_bytes());
        let mut input = Input::new(subject, self.world.parts().store.now_ms, seed);
        let attempt = 1 + self.endings.get(&target).map_or(0, |(_, failures)| *failures);
        (input.attempt, input.reconcile_id) = (attempt, format!("run-{}", self.runs));
        let report = finish(trimtab_core::execute(&self.module, self.world.clone(), setup, input));
        self.writes.extend(report.steps.into_iter().filter(|step| step.wrote()).map(|step| step.target));
        self.events.extend(report.emitted.events);
        let failures = if report.outcome.verdict == crate::Verdict::Failed { attempt } else { 0 };
        self.endings.insert(target, (report.outcome.clone(), failures));
        Some(report.outcome)
    }
}

/// Looking.
impl Cluster {
    /// A typed object, by `name` or `namespace/name`.
    #[track_caller]
    pub fn get<K: Resource<DynamicType = ()> + DeserializeOwned>(&self, name: &str) -> Option<K> {
        must("read the object", decode(self.object(kind_of::<K>().at(&Key::parse(name))).to_string()))
    }

    /// Every object of a type, sorted by namespace and name.
    #[track_caller]
    pub fn list<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Vec<K> {
        must("read the objects", decode(Value::from(self.objects(&kind_of::<K>())).to_string()))
    }

    /// Every object of a kind, as JSON.
    #[track_caller]
    pub fn objects(&self, kind: &Kind) -> Vec<Value> {
        let objects = must("list", self.world.parts().store.all(kind));
        objects.iter().map(|object| self.object(kind.at(object.key()))).collect()
    }

    /// Any object as JSON, with its status and conditions. It is null if there is none.
    #[track_caller]
    pub fn object(&self, target: ObjectRef) -> Value {
        let mut tree = self.tree(&target);
        tree.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
        tree
    }

    /// How an object's last run ended.
    #[track_caller]
    pub fn action(&self, target: ObjectRef) -> &Action {
        &must("say how it ended", self.endings.get(&self.locate(target)).ok_or("it has not run")).0
    }

    /// The events so far, the engine's own about failures included.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The object of each write that the module has made.
    pub fn writes(&self) -> &[ObjectRef] {
        &self.writes
    }

    /// The outside calls so far.
    pub fn requests(&self) -> Vec<Request> {
        self.world.parts().requests.clone()
    }
}

impl Cluster {
    #[track_caller]
    fn tree(&self, target: &ObjectRef) -> Value {
        let stored = self.locate(target.clone());
        let tree = self.world.parts().store.tree(&stored);
        must("convert the object", self.converted(tree, &target.kind))
    }

    fn locate(&self, target: ObjectRef) -> ObjectRef {
        let namespaced = self.world.parts().store.is_namespaced(&target.kind);
        let namespace = namespaced.then(|| target.namespace.as_deref().unwrap_or("default"));
        self.stored_kind(&target.kind).at(&Key::new(namespace, &target.name))
    }

    fn write(&self, target: &ObjectRef, subresource: Option<&str>, verb: Verb) -> Result<(), HostError> {
        let manager = if matches!(verb, Verb::Patch { how: PatchType::Apply, .. }) { "test" } else { "hand" }.into();
        let write = Write { target: target.clone(), subresource: subresource.map(Into::into), manager, verb };
        self.world.parts().store.write(&write).map(drop)
    }

    fn setup(&self, controller: &ControllerManifest) -> Arc<Setup> {
        let mut setup = Setup::new(Key::new(Some("trimtab-system"), &self.manifest.name), controller.clone());
        (setup.config, setup.metrics) = (self.config.clone(), self.manifest.metrics.clone());
        Arc::new(setup)
    }
}
