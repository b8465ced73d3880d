//! What a run knows, and its calls on objects, events and watches.

use std::collections::BTreeMap;

use kube::Resource;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{
    HostError, Kind, ObjectRef, Severity, Watch,
    host::{Reply, decode, encode, env, events, given, objects, types, watches},
    kind_of,
    options::{
        ApplyOptions, ChildrenOptions, CreateOptions, DeleteOptions, EventOptions, GetOptions, ListOptions,
        PatchOptions, PatchType, PruneOptions,
    },
};

/// Why an object is being finalized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FinalizeCause {
    /// It no longer matches the controller's selectors.
    Unselected,
    /// It is being deleted.
    #[serde(other)]
    Deleted,
}

/// A watch that is running.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ActiveWatch {
    /// Its name.
    pub name: String,
    /// The watched kind.
    pub kind: Kind,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Facts {
    config: Map<String, Value>,
    feature_gates: BTreeMap<String, bool>,
    pub no_cross_namespace_refs: bool,
    #[serde(rename = "self")]
    owner: Owner,
    pub controller: String,
    reconcile_id: String,
    attempt: u32,
    force: bool,
    dry_run: bool,
    cause: Option<FinalizeCause>,
}

#[derive(Debug, Default, Deserialize)]
struct Owner {
    name: String,
    namespace: String,
}

/// A run's way to the cluster. Every read subscribes the reconciled object to what was read, even if
/// it found nothing, and every write is visible to later reads. A namespace that is left out is the
/// reconciled object's.
#[derive(Debug)]
pub struct Context {
    pub(crate) facts: Facts,
    /// The reconciled object's.
    pub(crate) namespace: Option<String>,
}

/// What the run was given.
impl Context {
    /// The WasmController's `spec.config`.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # fn example(ctx: &Context) -> Result<()> {
    /// #[derive(Deserialize, JsonSchema)]
    /// struct Config { greeting: String }
    ///
    /// let Config { greeting } = ctx.config()?;
    /// # Ok(()) }
    /// ```
    pub fn config<C: DeserializeOwned>(&self) -> Result<C, HostError> {
        C::deserialize(Value::Object(self.facts.config.clone()))
            .map_err(|error| HostError::new(422, crate::reason::INVALID, format!("bad config: {error}")))
    }

    /// Whether one of the engine's feature gates is on. Asking about one that it lacks is an error.
    pub fn feature_gate(&self, name: &str) -> Result<bool, HostError> {
        self.facts
            .feature_gates
            .get(name)
            .copied()
            .ok_or_else(|| HostError::bad_request(format!("no feature gate is named {name:?}")))
    }

    /// The WasmController that runs this module.
    pub fn wasm_controller(&self) -> ObjectRef {
        Kind::new("trimtab.dev/v1alpha1", "WasmController")
            .named(&self.facts.owner.name)
            .within(&self.facts.owner.namespace)
    }

    /// The UUID that this run's log lines carry as `reconcileID`.
    pub fn reconcile_id(&self) -> &str {
        &self.facts.reconcile_id
    }

    /// 1, plus the failures since the last success.
    pub fn attempt(&self) -> u32 {
        self.facts.attempt
    }

    /// Whether this run answers a new `reconcile.fluxcd.io/forceAt` request.
    pub fn is_forced(&self) -> bool {
        self.facts.force
    }

    /// Whether this run is for `trimtab diff` or an upgrade gate. Its writes are not stored, and an
    /// outside call other than GET or HEAD is refused.
    pub fn is_dry_run(&self) -> bool {
        self.facts.dry_run
    }

    /// In a finalizer, why it was called.
    pub fn finalize_cause(&self) -> Option<FinalizeCause> {
        self.facts.cause
    }

    /// When this run began. `SystemTime::now` panics in a module.
    pub fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(env::now() as i64).unwrap_or_default()
    }

    /// Cryptographically secure bytes.
    pub fn random(&self, length: u16) -> Vec<u8> {
        env::random(length.into())
    }
}

/// Reading.
impl Context {
    /// One object beside the reconciled one, or a cluster-scoped one.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::*};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let missing = || Error::not_found(kind_of::<Secret>().named("token"));
    /// let token: Secret = ctx.get("token")?.ok_or_else(missing)?;
    /// # Ok(()) }
    /// ```
    pub fn get<K: Resource<DynamicType = ()> + DeserializeOwned>(&self, name: &str) -> Result<Option<K>, HostError> {
        self.get_with(kind_of::<K>().named(name), GetOptions::new())
    }

    /// Any object, as any type, such as `DynamicObject` or `Value`.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let issuer = Kind::new("cert-manager.io/v1", "Issuer").named("main").within("certificates");
    /// let found: Option<Value> = ctx.get_with(issuer, GetOptions::new().live())?;
    /// # Ok(()) }
    /// ```
    pub fn get_with<T: DeserializeOwned>(
        &self,
        target: ObjectRef,
        options: GetOptions,
    ) -> Result<Option<T>, HostError> {
        objects::get(&target.into(), given(&options)?.as_deref())?.map(decode).transpose()
    }

    /// Objects sorted by namespace and name.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::*};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let pods: Vec<Pod> = ctx.list(ListOptions::new().label_selector("app=shop"))?;
    /// # Ok(()) }
    /// ```
    pub fn list<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        options: ListOptions,
    ) -> Result<Vec<K>, HostError> {
        self.list_kind(&kind_of::<K>(), options)
    }

    /// Objects of a kind that is known only at run time.
    pub fn list_kind<T: DeserializeOwned>(&self, kind: &Kind, options: ListOptions) -> Result<Vec<T>, HostError> {
        let kind = types::Kind { api_version: kind.api_version().into(), kind: kind.name().into() };
        objects::list(&kind, given(&options)?.as_deref())?.into_iter().map(decode).collect()
    }

    /// The reconciled object's children of one kind.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::*};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let jobs: Vec<Job> = ctx.children()?;
    /// # Ok(()) }
    /// ```
    pub fn children<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Result<Vec<K>, HostError> {
        self.children_with(ChildrenOptions::new().kinds([kind_of::<K>()]))
    }

    /// The reconciled object's children of several kinds, or of all.
    pub fn children_with<T: DeserializeOwned>(&self, options: ChildrenOptions) -> Result<Vec<T>, HostError> {
        objects::children(given(&options)?.as_deref())?.into_iter().map(decode).collect()
    }
}

/// Writing.
impl Context {
    /// Makes `child` a child of the reconciled object, and returns it as stored. Nothing is sent if
    /// nothing would change, and a change to it by anyone else is repaired.
    pub fn apply<T: Serialize + DeserializeOwned>(&self, child: &T) -> Result<T, HostError> {
        self.apply_with(child, ApplyOptions::new())
    }

    /// [`Context::apply`], with options.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::*};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let data = [("password".into(), k8s_openapi::ByteString(ctx.random(24)))];
    /// let secret = Secret { metadata: named("password"), data: Some(data.into()), ..Default::default() };
    /// let first_ever = ctx.apply_with(&secret, ApplyOptions::new().update(Update::Never))?;
    /// # Ok(()) }
    /// ```
    pub fn apply_with<T: Serialize + DeserializeOwned>(
        &self,
        child: &T,
        options: ApplyOptions,
    ) -> Result<T, HostError> {
        decode(objects::apply(&encode(child)?, given(&options)?.as_deref())?)
    }

    /// Creates an object. Prefer [`Context::apply`]: a create that is repeated after a crash fails
    /// or, with `generateName`, makes a second object.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "shop-0"}});
    /// ctx.create::<Value>(&eviction, CreateOptions::new().subresource("eviction"))?;
    /// # Ok(()) }
    /// ```
    pub fn create<T: DeserializeOwned>(&self, body: &impl Serialize, options: CreateOptions) -> Result<T, HostError> {
        decode(objects::create(&encode(body)?, given(&options)?.as_deref())?)
    }

    /// Changes any object without owning it, and returns it as stored.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::*};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let shop = kind_of::<Deployment>().named("shop");
    /// ctx.patch(shop, PatchType::Merge, &json!({"spec": {"paused": true}}), PatchOptions::new())?;
    /// # Ok(()) }
    /// ```
    pub fn patch(
        &self,
        target: ObjectRef,
        how: PatchType,
        body: &impl Serialize,
        options: PatchOptions,
    ) -> Result<Value, HostError> {
        let how = match how {
            PatchType::Json => objects::PatchType::JsonPatch,
            PatchType::Strategic => objects::PatchType::Strategic,
            PatchType::Apply => objects::PatchType::Apply,
            _ => objects::PatchType::Merge,
        };
        decode(objects::patch(&target.into(), how, &encode(body)?, given(&options)?.as_deref())?)
    }

    /// Deletes an object. False if it was already gone.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::*};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// ctx.delete(kind_of::<Job>().named("migrate"), DeleteOptions::new())?;
    /// # Ok(()) }
    /// ```
    pub fn delete(&self, target: ObjectRef, options: DeleteOptions) -> Result<bool, HostError> {
        Ok(objects::delete(&target.into(), given(&options)?.as_deref())?)
    }

    /// If this run ends `done`, deletes the children that it neither applied nor kept.
    pub fn prune(&self) -> Result<(), HostError> {
        self.prune_with(PruneOptions::new())
    }

    /// [`Context::prune`], with options.
    pub fn prune_with(&self, options: PruneOptions) -> Result<(), HostError> {
        Ok(objects::prune(given(&options)?.as_deref())?)
    }

    /// Shields a child from this run's prune.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::*};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// ctx.keep(kind_of::<Secret>().named("previous-key"))?;
    /// ctx.prune()?;
    /// # Ok(()) }
    /// ```
    pub fn keep(&self, child: ObjectRef) -> Result<(), HostError> {
        Ok(objects::keep(&child.into())?)
    }
}

/// Events, metrics and watches.
impl Context {
    /// Records an event on the reconciled object. Failures are recorded without this.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # fn example(ctx: &Context) -> Result<()> {
    /// ctx.emit(Severity::Normal, "Rotated", "the key was replaced")?;
    /// # Ok(()) }
    /// ```
    pub fn emit(&self, severity: Severity, reason: &str, message: &str) -> Result<(), HostError> {
        self.emit_with(severity, reason, message, EventOptions::new())
    }

    /// [`Context::emit`], with options.
    pub fn emit_with(
        &self,
        severity: Severity,
        reason: &str,
        message: &str,
        options: EventOptions,
    ) -> Result<(), HostError> {
        let severity = match severity {
            Severity::Trace => events::Severity::Trace,
            Severity::Warning => events::Severity::Warning,
            _ => events::Severity::Normal,
        };
        Ok(events::emit(severity, reason, message, given(&options)?.as_deref())?)
    }

    /// Adds to a counter, sets a gauge or feeds a histogram that a controller declares.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # fn example(ctx: &Context) -> Result<()> {
    /// // Declared with `.metric(Metric::counter("rotations_total", "Keys replaced.").labels(&["cause"]))`.
    /// ctx.metric("rotations_total", 1.0, &[("cause", "age")])?;
    /// # Ok(()) }
    /// ```
    pub fn metric(&self, name: &str, value: f64, labels: &[(&str, &str)]) -> Result<(), HostError> {
        let labels: Vec<(String, String)> =
            labels.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
        Ok(env::metric(name, value, &labels)?)
    }

    /// Starts a watch, unless it is running. It is collected once no object's last run has asked for it.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # fn example(ctx: &Context) -> Result<()> {
    /// ctx.start_watch(&Watch::new("buckets", &Kind::new("example.com/v1", "Bucket")).enqueue(Enqueue::SameName))?;
    /// # Ok(()) }
    /// ```
    pub fn start_watch(&self, watch: &Watch) -> Result<(), HostError> {
        Ok(watches::start(&encode(watch)?)?)
    }

    /// Stops a watch that a run started. False if there was none.
    pub fn stop_watch(&self, watch: &Watch) -> Result<bool, HostError> {
        Ok(watches::stop(&encode(watch)?)?)
    }

    /// The controller's watches, declared and started.
    pub fn watches(&self) -> Result<Vec<ActiveWatch>, HostError> {
        // Only these keys are read, so that a newer engine may add others.
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            name: String,
            api_version: String,
            kind: String,
        }
        let identity = |text: String| -> Reply<_> {
            decode(text)
                .map(|Identity { name, api_version, kind }| ActiveWatch { name, kind: Kind::new(&api_version, &kind) })
        };
        watches::active().into_iter().map(identity).collect()
    }
}
