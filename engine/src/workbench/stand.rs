//! A test stand: an engine inside a command, on a control plane of its own or on the user's cluster.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use kube::CustomResourceExt;
use reqwest::Url;
use serde_json::json;
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;
use trimtab_core::{Key, manifest::Manifest};

use super::{Installation, LocalModule, Progress, Samples, Session, install, project::provide, uninstall};
use crate::{
    Engine, EngineOptions, Sandbox, SandboxOptions,
    controller::{Scope, feature_gates},
    module::{Archive, ModuleDirectory},
    outside::AllowedHosts,
    server::{Issuer, Listener, debug::serve_debug, serve_webhooks},
    supervisor::{
        DEV_LABEL, Equipment, Policy, Supervisor,
        api::{FileSource, ModuleSource, Spec, WasmController},
        webhooks::{Address, Webhooks},
    },
    testenv::TestEnv,
};

const LOADED_WITHIN: Duration = Duration::from_secs(30);
const CERTIFICATE_VALIDITY: Duration = Duration::from_secs(30 * 24 * 3600);

pub(crate) struct StandOptions {
    /// None starts a control plane.
    pub cluster: Option<kube::Config>,
    pub controller_manager: bool,
    pub webhook_addr: String,
    pub webhook_url: Option<Url>,
}

pub(crate) struct Stand {
    pub session: Session,
    pub engine: Engine,
    pub sandbox: Sandbox,
    /// Where `status` and `explain` can ask.
    pub engine_url: String,
    /// The WasmController that was offered last.
    offered: Option<Key>,
    modules: TempDir,
    _running: AbortOnDropHandle<()>,
    plane: Option<TestEnv>,
}

async fn listen(purpose: &'static str, address: &str) -> Result<(Listener, std::net::SocketAddr)> {
    let listener = Listener::bind(purpose, address).await.map_err(anyhow::Error::msg)?;
    let listener = listener.with_context(|| format!("--{purpose}-addr must be a host:port"))?;
    Ok(listener.address().map(|address| (listener, address))?)
}

impl Stand {
    pub async fn start(options: StandOptions, cache_dir: &Path, progress: Progress<'_>) -> Result<Self> {
        let sandbox = Sandbox::new(SandboxOptions::new(cache_dir))?;
        let (hook_listener, hook_address) = listen("webhook", &options.webhook_addr).await?;
        let mut hook_url = options.webhook_url;
        let (config, plane) = match options.cluster {
            Some(config) => (config, None),
            None => {
                let programs = provide(cache_dir, &["etcd", "kube-apiserver", "kube-controller-manager"]).await?;
                progress("Starting etcd and kube-apiserver on loopback");
                let builder = TestEnv::builder().always_local().programs(programs);
                let plane =
                    if options.controller_manager { builder.controller_manager() } else { builder }.start().await?;
                hook_url = hook_url.or(Url::parse(&format!("https://{hook_address}")).ok());
                (plane.config(), Some(plane))
            }
        };
        let session = Session::new(config.clone())?;
        session.ensure(&json!(WasmController::crd())).await?;
        session.wait_for_crd().await?;

        let mut settings = EngineOptions { feature_gates: feature_gates(), ..EngineOptions::default() };
        settings.shutdown_grace = Duration::ZERO;
        let engine = Engine::new(config, settings)?;
        let shard = Scope::new([], format!("{DEV_LABEL}={}", session_mark()).parse().map_err(anyhow::Error::msg)?);
        let webhooks = hook_url.map(|url| Webhooks::new(Address::Url(url), &session.namespace));
        if let Some(webhooks) = &webhooks {
            let issuer = Issuer { secret: "trimtab-dev-webhook".into(), validity: CERTIFICATE_VALIDITY, mounted: None };
            serve_webhooks(&engine, hook_listener, webhooks, issuer, &shard).map_err(anyhow::Error::msg)?;
        }
        let (debug_listener, debug_address) = listen("debug", "127.0.0.1:0").await?;
        serve_debug(&engine, debug_listener);
        let modules = TempDir::new()?;
        let equipment = Equipment {
            sandbox: sandbox.clone(),
            archive: Archive::open(cache_dir).map_err(anyhow::Error::msg)?,
            directory: Some(ModuleDirectory::open(modules.path()).map_err(anyhow::Error::msg)?),
            policy: Policy::unbounded(),
            hosts: AllowedHosts::any(),
            webhooks,
        };
        Supervisor::install(&engine, equipment, &shard)?;
        let running = engine.clone();
        let running = tokio::spawn(async move {
            if let Err(error) = running.run(std::future::pending()).await {
                tracing::error!(%error, "the engine has stopped");
            }
        });
        let (engine_url, _running) = (format!("http://{debug_address}"), AbortOnDropHandle::new(running));
        Ok(Self { session, engine, sandbox, engine_url, offered: None, modules, _running, plane })
    }

    pub fn kubeconfig(&self) -> Option<PathBuf> {
        self.plane.as_ref()?.kubeconfig()
    }

    /// Installs the module with the rights that it declares, after the samples that it does not concern.
    pub async fn load(&mut self, module: &LocalModule, samples: &Samples) -> Result<(Key, Spec, Manifest)> {
        let path = format!("{}.wasm", module.wasm.hex());
        // The engine has its own copy of the one that runs.
        for earlier in self.modules.path().read_dir()?.flatten().filter(|entry| entry.file_name() != *path) {
            std::fs::remove_file(earlier.path())?;
        }
        super::project::put(&self.modules.path().join(&path), &module.wasm.bytes)?;
        let source = ModuleSource { file: Some(FileSource { path }), ..ModuleSource::default() };
        let wanted = Installation {
            namespace: samples.namespace.clone().unwrap_or_else(|| self.session.namespace.clone()),
            name: samples.name.clone(),
            spec: Some(Spec { module: source, options: samples.options.clone() }),
            ..Installation::default()
        };
        let owner = wanted.owner(module).await?;
        let (mut bundle, existing) = wanted.plan(module, Some(&self.session)).await?;
        let mark =
            existing.as_ref().map(|stored| stored.metadata.labels.as_ref().and_then(|labels| labels.get(DEV_LABEL)));
        anyhow::ensure!(
            mark.is_none_or(|mark| mark == Some(&session_mark())),
            "the WasmController {owner} is someone else's; uninstall it, or name another in a WasmController among the samples"
        );
        bundle.controller["metadata"]["labels"][DEV_LABEL] = session_mark().into();
        let spec: Spec = serde_json::from_value(bundle.controller["spec"].clone())?;
        let manifest = module.describe(&owner, &spec.config()).await?;
        for surrounding in samples.split(&manifest).1 {
            self.session.apply_surrounding(surrounding).await?;
        }
        if let Some(renamed) = self.offered.replace(owner.clone()).filter(|before| *before != owner) {
            uninstall(&self.session, &renamed, true, LOADED_WITHIN, &|_| ()).await?;
        }
        install(&self.session, &bundle, existing.as_ref(), LOADED_WITHIN, &|_| ()).await?;
        Ok((owner, spec, manifest))
    }

    /// Nothing can run the WasmController once this process ends, so it must not stay in a user's cluster.
    pub async fn leave(self, progress: Progress<'_>) -> Result<()> {
        if let (Some(owner), None) = (&self.offered, &self.plane) {
            progress(&format!("Removing the WasmController {owner}; its objects stay"));
            uninstall(&self.session, owner, true, LOADED_WITHIN, &|_| ()).await?;
        }
        Ok(())
    }
}

/// The same for one user on one machine, so that what a killed command left behind is taken up again.
fn session_mark() -> String {
    let who = format!("{}-{}", gethostname::gethostname().display(), rustix::process::geteuid().as_raw());
    trimtab_core::names::fit(&who, &who, 63)
}
