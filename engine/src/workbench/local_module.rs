//! A module that a command was given, compiled on the user's machine.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::{Map, Value};
use trimtab_core::{Key, manifest::Manifest};

use super::Progress;
use crate::{
    ControllerSpec, Module, Sandbox,
    controller::feature_gates,
    module::{Login, Reference, Registry, Wasm},
    outside::AllowedHosts,
    sandbox::Limits,
    supervisor::api::{OciSource, Spec},
};

/// With the user's own Docker credentials.
pub(crate) fn registry(reference: &str, insecure: bool) -> Result<Registry> {
    let reference: Reference = reference.parse().map_err(anyhow::Error::msg)?;
    let login = Login::of_user(&reference.host).map_err(anyhow::Error::msg)?;
    Ok(Registry::new(reference, insecure, login, &AllowedHosts::any())?)
}

pub(crate) struct LocalModule {
    pub wasm: Wasm,
    pub module: Module,
    /// Where it was pulled from, if it was.
    pub oci: Option<OciSource>,
    shown_name: String,
}

impl LocalModule {
    /// `name` is a path or `oci://REF`.
    pub async fn load(name: &Path, insecure: bool, sandbox: &Sandbox, progress: Progress<'_>) -> Result<Self> {
        let shown = name.display().to_string();
        let Some(reference) = shown.strip_prefix(Reference::SCHEME) else {
            let wasm = Wasm::from_file(name).map_err(|cause| anyhow!("cannot read {shown}: {cause}"))?;
            return Self::compile(wasm, &shown, sandbox, progress).await;
        };
        progress(&format!("Pulling {reference}"));
        let registry = registry(reference, insecure)?;
        let pulled = async { registry.pull(&registry.resolve().await?).await };
        let wasm = pulled.await.with_context(|| format!("cannot pull {reference}"))?;
        let oci = OciSource { r#ref: reference.into(), insecure: insecure.then_some(true), ..OciSource::default() };
        Ok(Self { oci: Some(oci), ..Self::compile(wasm, &shown, sandbox, progress).await? })
    }

    pub async fn compile(wasm: Wasm, shown_name: &str, sandbox: &Sandbox, progress: Progress<'_>) -> Result<Self> {
        progress(&format!("Compiling {shown_name}"));
        let module = sandbox.load(&wasm.bytes).await.with_context(|| format!("cannot use {shown_name}"))?;
        Ok(Self { wasm, module, oci: None, shown_name: shown_name.into() })
    }

    pub async fn describe(&self, owner: &Key, config: &Map<String, Value>) -> Result<Manifest> {
        let described = self.module.describe(owner, config, &feature_gates(), Limits::default()).await;
        described.with_context(|| format!("cannot use {}", self.shown_name))
    }

    /// Its controllers as the WasmController `owner` would run them.
    pub fn controllers(&self, owner: &Key, manifest: &Manifest, spec: &Spec) -> Result<Vec<ControllerSpec>> {
        let mut controllers =
            self.module.specs(owner, manifest, &spec.config(), spec.limits().map_err(anyhow::Error::msg)?);
        controllers.iter_mut().for_each(|controller| controller.setup.feature_gates = feature_gates());
        Ok(controllers)
    }
}
