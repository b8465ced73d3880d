//! What runs on this replica for each WasmController, and changing it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::OwnedMutexGuard;
use trimtab_core::{Key, Kind, Object, Outcome, Run, Verdict, manifest::Manifest, options::GetOptions};

use super::{
    Supervisor,
    api::{Active, ActiveController, ActiveWebhooks, Rule, Spec, Status},
    gate::Trial,
    secrets,
    settings::Settings,
    sources::{Fetched, Resolved},
    webhooks::Hosted,
};
use crate::{ControllerSpec, Error, Module, controller::Direct, module::Wasm, outside::Egress, sandbox::check_config};

/// A compilation can fail only because the machine was busy, so a later run tries again.
const REFUSAL_LIFE: Duration = Duration::from_secs(60);

/// A step's failure is the outcome that the WasmController shows.
pub(super) type Step<T> = Result<T, Outcome>;

pub(super) struct Subject {
    pub key: Key,
    pub spec: Spec,
    pub status: Status,
}

impl Subject {
    pub fn read(object: &Object) -> Step<Self> {
        let stored: super::api::WasmController =
            object.parse().map_err(|error| Outcome::stalled(error.message).reason("InvalidSpec"))?;
        Ok(Self { key: object.key().clone(), spec: stored.spec, status: stored.status.unwrap_or_default() })
    }

    pub fn namespace(&self) -> &str {
        self.key.namespace().unwrap_or_default()
    }
}

/// A module and spec that are ready to run.
#[derive(Clone)]
pub(super) struct Release {
    pub record: Active,
    pub manifest: Arc<Manifest>,
    pub settings: Arc<Settings>,
    pub module: Module,
    pub egress: Egress,
}

impl Release {
    pub fn controllers(&self, key: &Key) -> Vec<ControllerSpec> {
        let spec = &self.record.spec;
        let complete = |controller| {
            let mut controller = self.settings.apply(spec, key.namespace().unwrap_or_default(), controller);
            (controller.egress, controller.digest) = (self.egress.clone(), self.record.digest.clone());
            controller
        };
        self.module.specs(key, &self.manifest, &spec.config(), self.settings.limits).into_iter().map(complete).collect()
    }
}

/// What holds for whichever release runs, also while the rest of the spec is refused.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mode {
    pub suspended: bool,
    pub retiring: bool,
}

pub(super) struct Review {
    pub of: Active,
    pub at: Instant,
    pub missing: Vec<Rule>,
}

#[derive(Default)]
pub(super) struct Slot {
    uid: String,
    pub running: Option<(Release, Mode)>,
    /// The last digest that was loaded, so that a module that is held or refused is compiled once.
    loaded: Option<(String, Step<Module>, Instant)>,
    pub review: Option<Review>,
    /// A controller was forbidden something after the last review.
    pub doubted: bool,
    /// The release whose CRDs and finalizer hand-over this leader has seen to.
    pub established: Option<Active>,
    pub reads_file: bool,
    pub resolved: Option<Resolved>,
    pub trial: Option<Trial>,
}

impl Slot {
    /// The engine's names for the running controllers.
    pub fn controllers(&self, key: &Key) -> Vec<String> {
        self.running
            .iter()
            .flat_map(|(release, _)| &release.record.controllers)
            .map(|controller| format!("{key}/{}", controller.name))
            .collect()
    }
}

pub(super) fn refusal(reason: &str, error: Error, about: &str) -> Outcome {
    match error {
        Error::Invalid(cause) => Outcome::stalled(format!("{about}: {cause}")).reason(reason),
        other => Outcome::failed(format!("{about}: {other}")),
    }
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Step<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Outcome::failed(error.to_string()))
}

impl Supervisor {
    /// A namesake of a deleted WasmController inherits nothing.
    pub(super) async fn slot(&self, object: &Object) -> OwnedMutexGuard<Slot> {
        loop {
            let shared = self.slots.lock().entry(object.key().clone()).or_default().clone();
            let mut slot = shared.clone().lock_owned().await;
            if self.slots.lock().get(object.key()).is_some_and(|current| Arc::ptr_eq(current, &shared)) {
                if slot.uid != object.uid() {
                    self.stop(object.key(), &mut slot);
                    *slot = Slot { uid: object.uid().into(), ..Slot::default() };
                }
                return slot;
            }
        }
    }

    pub(super) fn stop(&self, key: &Key, slot: &mut Slot) {
        self.stop_controllers(key, slot);
        self.webhooks.iter().for_each(|webhooks| webhooks.unhost(key));
    }

    /// Lets readiness know that waiting for this WasmController's webhooks has no more point.
    pub(super) fn note_tried(&self, key: &Key) {
        self.webhooks.iter().for_each(|webhooks| webhooks.note_tried(key));
    }

    /// A backend that acts as the release's ServiceAccount.
    pub(super) fn direct(&self, key: &Key, release: &Release) -> Step<Direct> {
        let hub = self.engine.hub();
        let identity =
            hub.identity.api.identity(Some(&release.record.spec.user(key.namespace().unwrap_or_default())))?;
        let (scope, egress) = (release.settings.scope.clone(), release.egress.clone());
        Ok(Direct::new(identity, hub.cache.discovery.clone(), scope, egress, &release.manifest.controllers))
    }

    /// Its webhooks go on.
    pub(super) fn stop_controllers(&self, key: &Key, slot: &mut Slot) {
        slot.controllers(key).iter().for_each(|name| self.engine.stop(name));
        slot.running = None;
    }

    /// Compiles and describes, unless that is what runs already.
    pub(super) async fn prepare(&self, key: &Key, spec: &Spec, fetched: Fetched, slot: &mut Slot) -> Step<Release> {
        let (wasm, mut pinned) = (fetched.wasm, Spec { module: fetched.pinned, options: spec.options.clone() });
        (pinned.options.suspend, pinned.options.upgrade_gate) = (None, None);
        let running =
            slot.running.as_ref().map(|(release, _)| release).filter(|release| release.record.digest == wasm.digest);
        if let Some(release) = running.filter(|release| release.record.spec == pinned) {
            return Ok(release.clone());
        }
        let settings =
            Settings::read(spec, &self.policy).map_err(|cause| Outcome::stalled(cause).reason("InvalidSpec"))?;
        let digest = wasm.digest.clone();
        let module = match running {
            Some(release) => release.module.clone(),
            None => self.load(key, wasm, slot).await?,
        };
        let (config, gates) = (spec.config(), &self.engine.hub().options.feature_gates);
        let manifest = module
            .describe(key, &config, gates, settings.limits)
            .await
            .map_err(|error| refusal("InvalidModule", error, "cannot use the module"))?;
        check_config(&manifest, &config).map_err(|cause| Outcome::stalled(cause).reason("InvalidConfig"))?;
        let controllers = manifest.controllers.iter().map(|controller| {
            let subject = &controller.subject;
            ActiveController {
                name: controller.name.clone(),
                api_version: subject.api_version.clone(),
                kind: subject.kind.clone(),
                selectors: format!(
                    "{};{};{}",
                    subject.label_selector, subject.annotation_selector, subject.field_selector
                ),
                status: controller.keeps_status(),
                finalizer: controller.finalizer,
            }
        });
        let record = Active {
            digest,
            name: manifest.name.clone(),
            version: manifest.version.clone(),
            spec: pinned,
            controllers: controllers.collect(),
            webhooks: ActiveWebhooks::of(&manifest),
        };
        Ok(Release {
            record,
            manifest: Arc::new(manifest),
            settings: Arc::new(settings),
            module,
            egress: Egress::default(),
        })
    }

    async fn load(&self, key: &Key, wasm: Wasm, slot: &mut Slot) -> Step<Module> {
        if let Some((digest, loaded, at)) = &slot.loaded
            && *digest == wasm.digest
            && (loaded.is_ok() || at.elapsed() < REFUSAL_LIFE)
        {
            return loaded.clone();
        }
        let (digest, loaded) = (wasm.digest.clone(), self.sandbox.load(&wasm.bytes).await);
        let lasting = matches!(loaded, Ok(_) | Err(Error::Invalid(_)));
        let loaded = loaded.map_err(|error| refusal("InvalidModule", error, "cannot use the module"));
        if loaded.is_ok() {
            let (archive, namespace) = (self.archive.clone(), key.namespace().unwrap_or_default().to_owned());
            blocking(move || archive.keep(&namespace, &wasm))
                .await?
                .map_err(|error| Outcome::failed(format!("cannot use the cache folder: {error}")))?;
        }
        slot.loaded = lasting.then(|| (digest, loaded.clone(), Instant::now()));
        loaded
    }

    /// Makes `release` what runs. Controllers that it shares with the one before are updated in place.
    pub(super) fn activate(&self, key: &Key, release: &Release, mode: Mode, slot: &mut Slot) -> Step<()> {
        if slot.running.as_ref().is_some_and(|(running, current)| running.record == release.record && *current == mode)
        {
            return Ok(());
        }
        if let Some(webhooks) = &self.webhooks {
            webhooks.host(key, Hosted::new(self.engine.hub(), key, release, self.direct(key, release)?));
        }
        let before = slot.controllers(key);
        slot.running = Some((release.clone(), mode));
        let after = slot.controllers(key);
        before.iter().filter(|name| !after.contains(name)).for_each(|name| self.engine.stop(name));
        for mut controller in release.controllers(key) {
            let (engine, owner) = (self.engine.clone(), key.clone());
            controller.observer = Some(Arc::new(move || Self::wake(&engine, &owner)));
            (controller.suspended, controller.setup.retiring) = (mode.suspended, mode.retiring);
            let started = if self.engine.is_running(controller.name()) {
                self.engine.update(controller)
            } else {
                self.engine.start(controller)
            };
            if let Err(error) = started {
                self.stop(key, slot);
                return Err(refusal("InvalidModule", error, "cannot start the module"));
            }
        }
        let Active { name, version, digest, .. } = &release.record;
        tracing::info!(
            namespace = key.namespace(),
            name = key.name(),
            module = name,
            version,
            digest,
            "the module is loaded"
        );
        Ok(())
    }

    /// Runs what was accepted earlier, without judging it again.
    pub(super) async fn resume(&self, run: &Run, subject: &Subject, active: &Active, slot: &mut Slot) -> Step<()> {
        let key = &subject.key;
        if let Err(refusal) = self.check_account(run, &active.spec).await {
            // An outage of the API server is no reason to stop.
            if matches!(refusal.reason.as_str(), NO_ACCOUNT | UNBOUND) {
                self.stop(key, slot);
            }
            return Err(refusal);
        }
        let release = match slot.running.clone().filter(|(release, _)| release.record == *active) {
            Some((release, _)) => release,
            None => {
                let fetched = match self.archived(run, &active.digest).await? {
                    Some(wasm) => Fetched::new(wasm, &active.spec.module),
                    None => self.fetch(run, &active.spec.module, slot).await?,
                };
                self.prepare(key, &active.spec, fetched, slot).await?
            }
        };
        match secrets::read_routes(run, &active.spec, &self.hosts).await {
            Ok(routes) => release.egress.set(routes),
            Err(outage) if outage.verdict == Verdict::Failed => {}
            // A Secret that was taken away must stop being sent.
            Err(_) => release.egress.set(Vec::new()),
        }
        let mode =
            Mode { suspended: subject.spec.options.suspend == Some(true), retiring: run.subject().is_deleting() };
        self.activate(key, &release, mode, slot)
    }

    /// The server lets a deleted ServiceAccount be impersonated, so its existence is checked here.
    pub(super) async fn check_account(&self, run: &Run, spec: &Spec) -> Step<()> {
        let name = spec.service_account();
        match run.get(Kind::new("v1", "ServiceAccount").named(name), GetOptions::new()).await.map_err(unbound)? {
            Some(account) if !account.is_deleting() => Ok(()),
            _ => Err(Outcome::waiting(format!(
                "the ServiceAccount {name} does not exist; create it, or set spec.serviceAccountName"
            ))
            .reason(NO_ACCOUNT)),
        }
    }
}

const NO_ACCOUNT: &str = "ServiceAccountNotFound";
const UNBOUND: &str = "NamespaceNotGranted";

pub(super) fn unbound(error: trimtab_core::HostError) -> Outcome {
    if error.code != 403 {
        return error.into();
    }
    Outcome::waiting(format!(
        "the engine is not granted this namespace; bind the ClusterRole trimtab-namespace to it here ({error})"
    ))
    .reason(UNBOUND)
}
