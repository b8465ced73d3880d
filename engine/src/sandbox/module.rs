//! A loaded module, and what it says about itself.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicUsize},
};

use async_trait::async_trait;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;
use trimtab_core::{
    Backend, HostError, Input, Key, Kind, Object, Result, Run, Setup,
    backend::{Answer, Call, Query, Write},
    manifest::{ControllerManifest, Enqueue, Manifest},
    reason,
    text::cut,
};

use super::{
    code::Code,
    guest::{Guest, Limits, Slot},
    resident::Resident,
    runtime::{Runtime, WEBHOOK_SLOTS_EACH},
};
use crate::{ControllerSpec, Error};

/// A compiled and linked module.
#[derive(Clone)]
pub struct Module(pub(super) Arc<Loaded>);

pub(super) struct Loaded {
    pub runtime: Arc<Runtime>,
    pub resident: Arc<Resident>,
    /// The one instance that this module can have however busy the others are.
    pub own_slot: Arc<Semaphore>,
    pub webhook_slots: Arc<Semaphore>,
    pub memory_in_use: Arc<AtomicUsize>,
    has_hooks: bool,
    interfaces: [Vec<String>; 2],
}

impl Module {
    pub(super) async fn link(runtime: Arc<Runtime>, code: Code) -> Result<Self, Error> {
        let resident = Resident::new(runtime.clone(), code);
        let linked = resident.linked().await?;
        Ok(Self(Arc::new(Loaded {
            own_slot: Arc::new(Semaphore::new(1)),
            webhook_slots: Arc::new(Semaphore::new(WEBHOOK_SLOTS_EACH)),
            memory_in_use: Arc::default(),
            has_hooks: linked.hooks.is_some(),
            interfaces: linked.interfaces(),
            resident,
            runtime,
        })))
    }

    /// The module's controllers, ready for [`Engine::start`](crate::Engine::start), with the default
    /// limits. Each is named `<name>/<controller>`, and its finalizer and field managers are derived
    /// from that. The module's CRDs must be installed already, and it is described with no feature gates.
    /// One with webhooks or conversion is refused, since only `trimtab run` serves those.
    pub async fn controllers(&self, name: &str, config: Map<String, Value>) -> Result<Vec<ControllerSpec>, Error> {
        let (owner, limits) = (Key::new(None, name), Limits::default());
        let manifest = self.describe(&owner, &config, &BTreeMap::new(), limits).await?;
        super::check_config(&manifest, &config).map_err(Error::Invalid)?;
        if manifest.conversion || !manifest.webhooks.is_empty() {
            return Err(Error::invalid("it has webhooks, which a library cannot serve; run it as a WasmController"));
        }
        Ok(self.specs(&owner, &manifest, &config, limits))
    }

    /// The names of its imports, and of its exports.
    pub(crate) fn interfaces(&self) -> [Vec<String>; 2] {
        self.0.interfaces.clone()
    }

    pub(crate) async fn describe(
        &self,
        owner: &Key,
        config: &Map<String, Value>,
        gates: &BTreeMap<String, bool>,
        limits: Limits,
    ) -> Result<Manifest, Error> {
        let mut setup = Setup::new(owner.clone(), ControllerManifest::new("", &Kind::new("", "")));
        (setup.config, setup.feature_gates) = (config.clone(), gates.clone());
        let mut input =
            Input::new(Object::placeholder(owner), jiff::Timestamp::now().as_millisecond().unsigned_abs(), [0; 32]);
        crate::fill_random(&mut input.seed);
        let run = Run::read_only(Arc::new(NoCluster), Arc::new(setup), input);
        let (guest, context, has_hooks) = (Guest::new(self, limits), run.context().to_string(), self.0.has_hooks);
        let described = guest.call(&run, Slot::Hook, move |linked, store, instance| {
            Box::pin(async move {
                // Loading checks the exports' signatures, which linking does not.
                linked.hooks.as_ref().map(|hooks| hooks.load(&mut *store, &instance)).transpose()?;
                linked.reconciler.load(&mut *store, &instance)?.call_describe(store, &context).await
            })
        });
        let text = match tokio::time::timeout(limits.timeout, described).await {
            Ok(Ok(Ok(text))) => text,
            Ok(Ok(Err(refusal))) => {
                return Err(Error::Invalid(format!("it refused to describe itself: {}", cut(&refusal, 2048))));
            }
            Ok(Err(error)) if !error.is(reason::UNAVAILABLE) => {
                return Err(Error::Invalid(format!("describing it failed: {error}")));
            }
            _ => return Err(Error::Failed("the engine was too busy to describe it".into())),
        };
        let manifest = Manifest::parse(&text).map_err(Error::invalid)?;
        let mut watches = manifest.controllers.iter().flat_map(|controller| &controller.watches);
        let maps = watches.any(|watch| watch.enqueue == Enqueue::Map);
        if !has_hooks && (maps || manifest.conversion || !manifest.webhooks.is_empty()) {
            return Err(Error::invalid(
                "bad manifest: it has a webhook, conversion or a watch that enqueues by `map`, but the module does not export trimtab:controller/hooks",
            ));
        }
        Ok(manifest)
    }

    pub(crate) fn specs(
        &self,
        owner: &Key,
        manifest: &Manifest,
        config: &Map<String, Value>,
        limits: Limits,
    ) -> Vec<ControllerSpec> {
        let spec = |controller: &ControllerManifest| {
            let mut setup = Setup::new(owner.clone(), controller.clone());
            (setup.metrics, setup.config, setup.host_calls) =
                (manifest.metrics.clone(), config.clone(), limits.host_calls);
            ControllerSpec::with_setup(
                &format!("{owner}/{}", controller.name),
                setup,
                Arc::new(Guest::new(self, limits)),
            )
            .timeout(limits.timeout)
        };
        manifest.controllers.iter().map(spec).collect()
    }
}

struct NoCluster;

fn no_cluster<T>() -> Result<T> {
    Err(HostError::new(403, reason::FORBIDDEN, "describe may use only `env`"))
}

#[async_trait]
impl Backend for NoCluster {
    async fn read(&self, _: Query) -> Result<Answer> {
        no_cluster()
    }

    async fn write(&self, _: Write) -> Result<Option<Object>> {
        no_cluster()
    }

    async fn call(&self, _: Call) -> Result<Answer> {
        no_cluster()
    }
}
