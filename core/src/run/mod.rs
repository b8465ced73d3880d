//! One run: the calls that a reconciler makes, and what they have gathered.

mod apply;
mod children;
mod emit;
mod outside;
mod patch;
mod reads;
mod status;
mod subject;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rand_chacha::{
    ChaCha20Rng,
    rand_core::{RngCore, SeedableRng},
};
use serde_json::{Map, Value, json};

use crate::{
    Backend, HostError, Input, Key, Kind, Memo, Object, ObjectRef, Outcome, Report, Result, Setup,
    backend::{Filter, Query, Write},
    limits,
    options::PruneOptions,
    reason,
    redact::{self, Secrets},
    reference::{check_name, check_namespace},
    report::{Action, Cost, Emitted, Step},
};

/// One reconcile of one object. Its reads subscribe the object to what was read, and its writes
/// are visible to its later reads.
pub struct Run(Arc<Shared>);

struct Shared {
    backend: Arc<dyn Backend>,
    setup: Arc<Setup>,
    input: Input,
    kind: Kind,
    writable: bool,
    state: Mutex<State>,
}

struct State {
    /// The newest version of the reconciled object that this run knows.
    latest: Object,
    calls: u32,
    outside_calls: usize,
    /// The UID and version of each object that the run saw, to which its writes are bound.
    seen: HashMap<(Kind, Key), Object>,
    selectors: HashSet<Filter>,
    /// Children that `prune` must leave.
    wanted: HashSet<ObjectRef>,
    prunes: Vec<PruneOptions>,
    /// A read failed, so what the run did not apply may still be wanted.
    read_failed: bool,
    /// An apply met an immutable field, which no retry can mend.
    met_immutable: bool,
    status: Option<status::Draft>,
    secrets: Secrets,
    random: Option<ChaCha20Rng>,
    steps: Vec<Step>,
    emitted: Emitted,
    cost: Cost,
    memo: Vec<u64>,
    dropped_fields: Vec<Vec<String>>,
}

impl Run {
    /// The object being reconciled, as it was when the run began.
    pub fn subject(&self) -> &Object {
        &self.0.input.subject
    }

    /// The controller's configuration.
    pub fn config(&self) -> &Map<String, Value> {
        &self.0.setup.config
    }

    /// The UUID that this run's log lines carry as `reconcileID`.
    pub fn reconcile_id(&self) -> &str {
        &self.0.input.reconcile_id
    }

    /// 1, plus the failures since the last success.
    pub fn attempt(&self) -> u32 {
        self.0.input.attempt
    }

    /// When the run began, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> u64 {
        self.0.input.now_ms
    }

    /// Whether a feature gate is on. Asking about one that was never declared is an error.
    pub fn feature_gate(&self, name: &str) -> Result<bool> {
        let gate = self.0.setup.feature_gates.get(name).copied();
        gate.ok_or_else(|| HostError::bad_request(format!("no feature gate is named {name:?}")))
    }

    /// Up to 65,536 cryptographically secure bytes.
    pub fn random(&self, length: usize) -> Result<Vec<u8>> {
        if length > limits::RANDOM_BYTES {
            return Err(HostError::limit(format!("one call gives at most {} random bytes", limits::RANDOM_BYTES)));
        }
        let mut bytes = vec![0; length];
        self.fill_random(&mut bytes);
        Ok(bytes)
    }
}

#[doc(hidden)]
impl Run {
    /// A run that may read and not write, for a hook.
    pub fn read_only(backend: Arc<dyn Backend>, setup: Arc<Setup>, input: Input) -> Self {
        Self::new(backend, setup, input, false)
    }

    pub fn fill_random(&self, bytes: &mut [u8]) {
        self.state().random.get_or_insert_with(|| ChaCha20Rng::from_seed(self.0.input.seed)).fill_bytes(bytes);
    }

    pub fn charge(&self, cpu_time: std::time::Duration, memory_bytes: usize) {
        let cost = &mut self.state().cost;
        *cost = Cost { cpu_time: cost.cpu_time + cpu_time, memory_bytes: cost.memory_bytes.max(memory_bytes) };
    }

    /// A second handle on the same run, for a sandbox that must own one.
    pub fn share(&self) -> Self {
        Self(self.0.clone())
    }

    /// The `context` argument of a guest's exports.
    pub fn context(&self) -> Value {
        let setup = &self.0.setup;
        let mut context = json!({
            "config": setup.config,
            "featureGates": setup.feature_gates,
            "noCrossNamespaceRefs": setup.confined,
            "self": {"name": setup.owner.name(), "namespace": setup.owner.namespace().unwrap_or_default()},
        });
        if !setup.manifest.name.is_empty() {
            context["controller"] = setup.manifest.name.as_str().into();
        }
        if self.0.writable {
            context["reconcileId"] = self.reconcile_id().into();
            context["attempt"] = self.attempt().into();
            context["dryRun"] = setup.dry_run.into();
            context["force"] = self.is_forced().into();
        }
        context
    }

    pub fn finalize_context(&self) -> Value {
        let mut context = self.context();
        context["cause"] = if self.subject().is_deleting() { "deleted" } else { "unselected" }.into();
        context
    }

    pub fn into_report(self, outcome: Outcome) -> Report {
        let mut state = self.state();
        Report {
            outcome,
            subject: state.latest.clone(),
            cost: state.cost,
            steps: std::mem::take(&mut state.steps),
            emitted: std::mem::take(&mut state.emitted),
            memo: Memo::new(std::mem::take(&mut state.memo)),
            dropped_fields: std::mem::take(&mut state.dropped_fields),
        }
    }

    /// For an object that reaches the reconciler other than by a read.
    pub fn note_seen(&self, kind: &Kind, object: &Object) -> Result<()> {
        self.saw(kind, std::slice::from_ref(object))
    }

    /// `text` without the Secret values that this run has met.
    pub fn mask(&self, text: impl Into<String>) -> String {
        self.state().secrets.mask(text.into())
    }
}

impl Run {
    pub(crate) fn new(backend: Arc<dyn Backend>, setup: Arc<Setup>, input: Input, writable: bool) -> Self {
        let kind = setup.manifest.subject.kind();
        let mut secrets = Secrets::default();
        if kind.is_secret() {
            // One object cannot pass the limit.
            secrets.saw(&input.subject).ok();
        }
        let state = Mutex::new(State {
            latest: input.subject.clone(),
            calls: 0,
            outside_calls: 0,
            seen: HashMap::new(),
            selectors: HashSet::new(),
            wanted: HashSet::new(),
            prunes: Vec::new(),
            read_failed: false,
            met_immutable: false,
            status: None,
            secrets,
            random: None,
            steps: Vec::new(),
            emitted: Emitted::default(),
            cost: Cost::default(),
            memo: Vec::new(),
            dropped_fields: Vec::new(),
        });
        Self(Arc::new(Shared { backend, setup, input, kind, writable, state }))
    }

    pub(crate) fn setup(&self) -> &Setup {
        &self.0.setup
    }

    pub(crate) fn input(&self) -> &Input {
        &self.0.input
    }

    pub(crate) fn met_immutable(&self) -> bool {
        self.state().met_immutable
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn subject_ref(&self) -> ObjectRef {
        self.0.kind.at(self.subject().key())
    }

    fn is_subject(&self, kind: &Kind, key: &Key) -> bool {
        *kind == self.0.kind && key == self.subject().key()
    }

    /// Counts one call against the run's budget.
    fn spend(&self) -> Result<()> {
        let mut state = self.state();
        state.calls = state.calls.saturating_add(1);
        let limit = self.0.setup.host_calls;
        if state.calls > limit {
            return Err(HostError::limit(format!(
                "the run made over {limit} host calls; raise spec.limits.hostCalls or make fewer"
            )));
        }
        Ok(())
    }

    fn spend_on_write(&self) -> Result<()> {
        if !self.0.writable {
            return Err(HostError::new(403, reason::FORBIDDEN, "only reconcile and finalize may change anything"));
        }
        self.spend()
    }

    async fn is_namespaced(&self, kind: &Kind) -> Result<bool> {
        kind.validate()?;
        Ok(self.0.backend.read(Query::Namespaced(kind.clone())).await?.is_true())
    }

    /// Checks a reference and completes its namespace. Every reference from a reconciler comes here.
    async fn locate(&self, mut target: ObjectRef, writing: bool) -> Result<ObjectRef> {
        check_name(&target.name)?;
        target.namespace = self.locate_namespace(&target.kind, target.namespace.take(), writing).await?;
        Ok(target)
    }

    async fn locate_namespace(&self, kind: &Kind, given: Option<String>, writing: bool) -> Result<Option<String>> {
        let given = given.filter(|namespace| !namespace.is_empty());
        given.as_deref().map(check_namespace).transpose()?;
        let namespace = if self.is_namespaced(kind).await? {
            let missing = || {
                HostError::bad_request(format!(
                    "{kind} is namespaced and the reconciled object is not; name a namespace"
                ))
            };
            Some(given.or_else(|| self.subject().key().namespace().map(Into::into)).ok_or_else(missing)?)
        } else {
            None
        };
        if writing || namespace.is_some() {
            self.check_confinement(kind, namespace.as_deref())?;
        }
        Ok(namespace)
    }

    fn check_confinement(&self, kind: &Kind, namespace: Option<&str>) -> Result<()> {
        match self.subject().key().namespace() {
            Some(own) if self.0.setup.confined && namespace != Some(own) => {
                let message = format!(
                    "cannot reach {kind} outside the namespace {own}: the engine runs with --no-cross-namespace-refs"
                );
                Err(HostError::new(403, reason::ACCESS_DENIED, message))
            }
            _ => Ok(()),
        }
    }

    /// Notes objects that the reconciler is about to see.
    fn saw(&self, kind: &Kind, objects: &[Object]) -> Result<()> {
        let mut state = self.state();
        if state.seen.len() + objects.len() > limits::SEEN_OBJECTS {
            return Err(HostError::limit(format!("a run may read {} objects; select fewer", limits::SEEN_OBJECTS)));
        }
        for object in objects {
            let earlier = state.seen.insert((kind.clone(), object.key().clone()), object.stamp());
            if kind.is_secret() && earlier.is_none_or(|earlier| earlier.resource_version() != object.resource_version())
            {
                state.secrets.saw(object)?;
            }
        }
        Ok(())
    }

    fn seen(&self, target: &ObjectRef) -> Option<Object> {
        let key = target.key();
        let state = self.state();
        if self.is_subject(&target.kind, &key) {
            return Some(state.latest.clone());
        }
        state.seen.get(&(target.kind.clone(), key)).cloned()
    }

    fn record(&self, action: Action, target: &ObjectRef, error: Option<&HostError>) {
        let step = Step { action, target: target.clone(), error: error.map(|error| error.reason.clone()) };
        self.state().steps.push(step);
    }

    /// Every write leaves through here.
    async fn send(&self, action: Action, write: Write) -> Result<Option<Object>> {
        let target = write.target.clone();
        let whole = write.subresource.as_deref().is_none_or(|name| name == "status");
        let mut reply = self.0.backend.write(write).await;
        if target.kind.is_secret() {
            reply = reply.map_err(redact::secret_refusal);
        }
        self.record(action, &target, reply.as_ref().err());
        let mut stored = reply.clone().ok().flatten();
        if !whole && stored.is_some() {
            // The reply is another kind, such as a Scale, and later reads must still see the change.
            stored = self
                .0
                .backend
                .read(Query::Refresh(target.clone()))
                .await
                .ok()
                .and_then(|answer| answer.objects().pop());
        }
        if let Some(stored) = &stored {
            if self.is_subject(&target.kind, stored.key()) && stored.uid() == self.subject().uid() {
                self.state().latest = stored.clone();
            }
            self.saw(&target.kind, std::slice::from_ref(stored))?;
        }
        reply
    }

    async fn send_for_object(&self, action: Action, write: Write) -> Result<Object> {
        self.send(action, write).await?.ok_or_else(|| HostError::unavailable("the server's reply held no object"))
    }

    /// Notes any Secret data in a body before an error can quote it.
    fn note_secrets(&self, kind: &Kind, body: &Value) -> Result<()> {
        if kind.is_secret() { self.state().secrets.sent(body) } else { Ok(()) }
    }
}
