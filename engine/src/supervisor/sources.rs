//! Gets the module that a spec names. A read in the cluster subscribes, so a change comes back here.

use std::time::{Duration, Instant};

use trimtab_core::{Kind, Outcome, Run, names::REQUESTED_AT_ANNOTATION, options::GetOptions};

use super::{
    Supervisor,
    api::{ConfigMapSource, ModuleSource, OciSource},
    hosting::{Slot, Step, blocking, unbound},
    secrets,
};
use crate::{
    module::{Artifact, Failure, Login, PublicKeys, Reference, Registry, Wasm, download},
    units,
};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const USUAL_INTERVAL: &str = "5m";

pub(super) struct Fetched {
    pub wasm: Wasm,
    /// The source in a form that can give no other module.
    pub pinned: ModuleSource,
}

impl Fetched {
    pub fn new(wasm: Wasm, source: &ModuleSource) -> Self {
        Self { pinned: ModuleSource { sha256: Some(wasm.hex().into()), ..source.clone() }, wasm }
    }
}

/// The last look-up in a registry that passed verification.
pub(super) struct Resolved {
    /// The source, the keys and the last reconcile request. A change to any asks the registry again.
    question: (OciSource, Option<PublicKeys>, Option<String>),
    artifact: Artifact,
    at: Instant,
}

impl OciSource {
    fn interval(&self) -> Step<Duration> {
        let interval = units::duration(self.interval.as_deref().unwrap_or(USUAL_INTERVAL));
        let interval =
            interval.and_then(|given| (given >= MIN_INTERVAL).then_some(given).ok_or("it must be at least 1s".into()));
        interval.map_err(|cause| invalid(format!("spec.module.oci.interval: {cause}")))
    }
}

impl ModuleSource {
    /// Whether reading it can take long, or fail for long.
    pub(super) fn is_remote(&self) -> bool {
        self.http.is_some() || self.oci.is_some()
    }

    /// How soon to look again, since nothing says when a remote source changes.
    pub(super) fn poll_period(&self, refused: bool) -> Option<Duration> {
        match &self.oci {
            Some(oci) => oci.interval().ok().filter(|_| refused || !oci.r#ref.contains('@')),
            None => units::duration(USUAL_INTERVAL).ok().filter(|_| refused && self.is_remote()),
        }
    }
}

fn invalid(message: impl Into<String>) -> Outcome {
    Outcome::stalled(message).reason("InvalidSpec")
}

fn refusal(origin: &str, failure: Failure) -> Outcome {
    let message = format!("cannot use the module in {origin}: {failure}");
    match failure {
        Failure::Unavailable(_) => Outcome::failed(message).reason("SourceUnavailable"),
        Failure::NotFound(_) => Outcome::failed(message).reason("ModuleNotFound"),
        Failure::HostRefused(_) => Outcome::stalled(message).reason("HostNotAllowed"),
        Failure::Mismatch(_) => Outcome::stalled(message).reason("DigestMismatch"),
        Failure::Invalid(_) => Outcome::stalled(message).reason("InvalidModule"),
        Failure::Unsigned(_) => Outcome::stalled(message).reason("SignatureRefused"),
    }
}

impl Supervisor {
    pub(super) async fn fetch(&self, run: &Run, source: &ModuleSource, slot: &mut Slot) -> Step<Fetched> {
        if source.verify.is_some() && source.oci.is_none() {
            return Err(invalid("spec.module.verify needs an oci source"));
        }
        let plain = |wasm| Fetched::new(wasm, source);
        let (origin, read) = match (&source.config_map, &source.file, &source.http, &source.oci) {
            (Some(wanted), None, None, None) => {
                (format!("the ConfigMap {}", wanted.name), read_config_map(run, wanted).await?.map(plain))
            }
            (None, Some(file), None, None) => {
                let absent = || invalid("this engine has no --module-dir; use a configMap or oci source");
                let (directory, path) = (self.directory.clone().ok_or_else(absent)?, file.path.clone());
                slot.reads_file = true;
                (
                    format!("the file {path}"),
                    blocking(move || directory.read(&path)).await?.map(plain).map_err(Failure::Invalid),
                )
            }
            (None, None, Some(http), None) => {
                let digest = source.sha256.as_ref().ok_or_else(|| invalid("spec.module.http needs sha256"))?;
                let read = match self.archived(run, digest).await? {
                    Some(wasm) => Ok(wasm),
                    None => Box::pin(download(&http.url, &self.hosts)).await,
                };
                // The URL may hold a key.
                ("spec.module.http.url".into(), read.map(plain))
            }
            (None, None, None, Some(oci)) => (oci.r#ref.clone(), Box::pin(self.pull(run, source, oci, slot)).await?),
            _ => return Err(invalid("spec.module needs exactly one of configMap, file, http and oci")),
        };
        let fetched = read.map_err(|failure| refusal(&origin, failure))?;
        let checked = source.sha256.iter().try_for_each(|expected| fetched.wasm.check_digest(expected));
        checked.map(|()| fetched).map_err(|cause| refusal(&origin, Failure::Mismatch(cause)))
    }

    pub(super) async fn archived(&self, run: &Run, digest: &str) -> Step<Option<Wasm>> {
        let (archive, key, digest) = (self.archive.clone(), run.subject().key().clone(), digest.to_owned());
        blocking(move || archive.find(key.namespace().unwrap_or_default(), &digest)).await
    }

    async fn pull(
        &self,
        run: &Run,
        source: &ModuleSource,
        oci: &OciSource,
        slot: &mut Slot,
    ) -> Step<Result<Fetched, Failure>> {
        let reference: Reference =
            oci.r#ref.parse().map_err(|cause| invalid(format!("spec.module.oci.ref: {cause}")))?;
        let unusable = |name: &str, cause: String| invalid(format!("cannot use the Secret {name}: {cause}"));
        let (interval, mut login, mut keys) = (oci.interval()?, None, None);
        if let Some(name) = &oci.pull_secret {
            let config = secrets::read(run, name).await?.remove(".dockerconfigjson").unwrap_or_default();
            login = Some(Login::from_pull_secret(&config, &reference).map_err(|cause| unusable(name, cause))?);
        }
        if let Some(name) = source.verify.as_ref().map(|verify| &verify.public_key_secret) {
            keys = Some(
                PublicKeys::read(secrets::read(run, name).await?.values()).map_err(|cause| unusable(name, cause))?,
            );
        }
        let question = (oci.clone(), keys, run.subject().annotation(REQUESTED_AT_ANNOTATION));
        let pulled = async {
            let registry = Registry::new(reference.clone(), oci.insecure == Some(true), login, &self.hosts)?;
            let (artifact, at) = match slot.resolved.take().filter(|last| last.question == question) {
                // Timers are jittered, so one for the next look can come early.
                Some(last) if reference.digest.is_some() || last.at.elapsed() < interval / 2 => {
                    (last.artifact, last.at)
                }
                Some(last) if registry.still_names(&last.artifact.digest).await => (last.artifact, Instant::now()),
                _ => {
                    let artifact = registry.resolve().await?;
                    if let Some(keys) = &question.1 {
                        registry.verify(&artifact, keys).await?;
                    }
                    (artifact, Instant::now())
                }
            };
            slot.resolved = Some(Resolved { question, artifact: artifact.clone(), at });
            let wasm = match self.archived(run, &artifact.layer).await.ok().flatten() {
                Some(wasm) => wasm,
                None => registry.pull(&artifact).await?,
            };
            let mut fetched = Fetched::new(wasm, source);
            fetched.pinned.oci =
                Some(OciSource { r#ref: reference.pinned(&artifact.digest).to_string(), ..oci.clone() });
            Ok(fetched)
        };
        Ok(pulled.await)
    }
}

async fn read_config_map(run: &Run, wanted: &ConfigMapSource) -> Step<Result<Wasm, Failure>> {
    let found =
        run.get(Kind::new("v1", "ConfigMap").named(&wanted.name), GetOptions::new().live()).await.map_err(unbound)?;
    let missing = || Outcome::waiting(format!("the ConfigMap {} does not exist", wanted.name)).reason("ModuleNotFound");
    let (config_map, key) = (found.ok_or_else(missing)?, wanted.key.clone());
    blocking(move || Wasm::from_config_map(&config_map, key.as_deref()).map_err(Failure::Invalid)).await
}
