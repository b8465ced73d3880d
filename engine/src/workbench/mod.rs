//! What the commands do, apart from parsing and printing.

mod bundle;
mod install;
pub(crate) mod project;
mod session;
mod uninstall;

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, anyhow};
pub(crate) use bundle::Bundle;
pub(crate) use install::{Installation, install};
use serde_json::{Map, Value};
pub(crate) use session::Session;
use trimtab_core::{Key, manifest::Manifest};
pub(crate) use uninstall::uninstall;

use crate::{Module, Sandbox, SandboxOptions, module::Wasm, sandbox::Limits};

const MAX_CONFIG_FILE_BYTES: u64 = 1 << 20;

/// Told what a long command is doing.
pub(crate) type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// A module on the user's disk.
pub(crate) struct LocalModule {
    pub wasm: Wasm,
    module: Module,
    shown_path: String,
}

impl LocalModule {
    pub async fn load(path: &Path, cache_dir: &Path, progress: Progress<'_>) -> Result<Self> {
        let shown_path = path.display().to_string();
        let wasm = Wasm::from_file(path).map_err(|cause| anyhow!("cannot read {shown_path}: {cause}"))?;
        progress(&format!("Compiling {shown_path}"));
        let module = Sandbox::new(SandboxOptions::new(cache_dir))?
            .load(&wasm.bytes)
            .await
            .with_context(|| format!("cannot use {shown_path}"))?;
        Ok(Self { wasm, module, shown_path })
    }

    pub async fn describe(&self, owner: &Key, config: &Map<String, Value>) -> Result<Manifest> {
        let described = self.module.describe(owner, config, &feature_gates(), Limits::default()).await;
        described.with_context(|| format!("cannot use {}", self.shown_path))
    }
}

/// The gates that `trimtab run` knows, with their defaults.
pub(crate) fn feature_gates() -> BTreeMap<String, bool> {
    BTreeMap::from([(crate::controller::FIGHT_GATE.into(), true)])
}

/// Reads a module's configuration from a YAML or JSON file.
pub(crate) fn read_config(path: &Path) -> Result<Map<String, Value>> {
    use std::io::Read;
    let read = || {
        let text = std::io::read_to_string(std::fs::File::open(path)?.take(MAX_CONFIG_FILE_BYTES + 1))?;
        anyhow::ensure!(text.len() as u64 <= MAX_CONFIG_FILE_BYTES, "it is larger than {MAX_CONFIG_FILE_BYTES} bytes");
        let mut documents: Vec<Value> = serde_saphyr::from_multiple(&text)?;
        documents.retain(|document| !document.is_null());
        match documents.as_slice() {
            [] => Ok(Map::new()),
            [Value::Object(config)] => Ok(config.clone()),
            _ => Err(anyhow!("it must hold one mapping, such as `greeting: hello`")),
        }
    };
    read().with_context(|| format!("cannot read the configuration in {}", path.display()))
}
