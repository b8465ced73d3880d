//! What runs on this replica for each WasmController, and changing it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::OwnedMutexGuard;
use trimtab_core::{Key, Kind, Object, Outcome, Run, manifest::Manifest, options::GetOptions};

use super::{
    Supervisor,
    api::{Active, ActiveController, Rule, Spec, Status},
    settings::Settings,
};
use crate::{Error, Module, module::Wasm, sandbox::check_config};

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
    module: Module,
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

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Step<T> {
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
        slot.controllers(key).iter().for_each(|name| self.engine.stop(name));
        slot.running = None;
    }

    /// Reads the module that a spec names. The read subscribes, so a change to the source comes back here.
    pub(super) async fn fetch(&self, run: &Run, spec: &Spec, slot: &mut Slot) -> Step<Wasm> {
        let source = &spec.module;
        let (origin, read) = match (&source.config_map, &source.file, &self.directory) {
            (Some(wanted), None, _) => {
                let found = run
                    .get(Kind::new("v1", "ConfigMap").named(&wanted.name), GetOptions::new().live())
                    .await
                    .map_err(unbound)?;
                let missing = || {
                    Outcome::waiting(format!("the ConfigMap {} does not exist", wanted.name)).reason("ModuleNotFound")
                };
                let (config_map, key) = (found.ok_or_else(missing)?, wanted.key.clone());
                (
                    format!("the ConfigMap {}", wanted.name),
                    blocking(move || Wasm::from_config_map(&config_map, key.as_deref())).await?,
                )
            }
            (None, Some(file), Some(directory)) => {
                slot.reads_file = true;
                let (directory, path) = (directory.clone(), file.path.clone());
                (format!("the file {}", file.path), blocking(move || directory.read(&path)).await?)
            }
            (None, Some(_), None) => {
                return Err(
                    Outcome::stalled("this engine has no --module-dir; use a configMap source").reason("InvalidSpec")
                );
            }
            _ => {
                return Err(
                    Outcome::stalled("spec.module needs exactly one of configMap and file").reason("InvalidSpec")
                );
            }
        };
        let unusable = |reason: &'static str| {
            let origin = &origin;
            move |cause| Outcome::stalled(format!("cannot use the module in {origin}: {cause}")).reason(reason)
        };
        let wasm = read.map_err(unusable("InvalidModule"))?;
        source
            .sha256
            .iter()
            .try_for_each(|expected| wasm.check_digest(expected))
            .map_err(unusable("DigestMismatch"))?;
        Ok(wasm)
    }

    /// Compiles and describes, unless that is what runs already.
    pub(super) async fn prepare(&self, key: &Key, spec: &Spec, wasm: Wasm, slot: &mut Slot) -> Step<Release> {
        let mut pinned = spec.clone();
        (pinned.module.sha256, pinned.options.suspend) = (Some(wasm.hex().into()), None);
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
        };
        Ok(Release { record, manifest: Arc::new(manifest), settings: Arc::new(settings), module })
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
        let (before, spec) = (slot.controllers(key), &release.record.spec);
        slot.running = Some((release.clone(), mode));
        let after = slot.controllers(key);
        before.iter().filter(|name| !after.contains(name)).for_each(|name| self.engine.stop(name));
        for controller in release.module.specs(key, &release.manifest, &spec.config(), release.settings.limits) {
            let mut controller = release.settings.apply(spec, key.namespace().unwrap_or_default(), controller);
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
                let (archive, namespace, digest) =
                    (self.archive.clone(), subject.namespace().to_owned(), active.digest.clone());
                let wasm = match blocking(move || archive.find(&namespace, &digest)).await? {
                    Some(wasm) => wasm,
                    None => self.fetch(run, &active.spec, slot).await?,
                };
                self.prepare(key, &active.spec, wasm, slot).await?
            }
        };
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

fn unbound(error: trimtab_core::HostError) -> Outcome {
    if error.code != 403 {
        return error.into();
    }
    Outcome::waiting(format!(
        "the engine is not granted this namespace; bind the ClusterRole trimtab-namespace to it here ({error})"
    ))
    .reason(UNBOUND)
}
