//! The argument that names a module.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{CacheDir, output::Spinner};
use crate::workbench::LocalModule;

#[derive(Args)]
pub(super) struct ModuleArgument {
    /// A .wasm file, or oci://REF
    module: PathBuf,
    /// Speak plain HTTP to the registry
    #[arg(long)]
    pub insecure: bool,
    #[command(flatten)]
    pub cache: CacheDir,
}

impl ModuleArgument {
    pub async fn load(&self, spinner: &Spinner) -> Result<LocalModule> {
        LocalModule::load(&self.module, self.insecure, &self.cache.sandbox()?, &|step| spinner.show(step)).await
    }
}
