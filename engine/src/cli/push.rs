use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use trimtab_core::Key;

use super::{
    module::ModuleArgument,
    output::{Format, Spinner, say},
};
use crate::workbench::{read_config, registry};

const EXAMPLES: &str = "Examples:
  trimtab push note.wasm registry.example.com/team/note:1.2
  trimtab push note.wasm localhost:5000/note:dev --insecure

It uses the credentials of `docker login` or `oras login`.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Push {
    #[command(flatten)]
    module: ModuleArgument,
    /// Where to publish it, such as registry.example.com/team/note:1.2
    #[arg(value_name = "REF")]
    reference: String,
    /// A YAML or JSON file with a configuration, for a module that cannot describe itself without one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Push {
    pub async fn execute(self) -> Result<()> {
        let registry = registry(&self.reference, self.module.insecure)?;
        let reference = &registry.reference;
        ensure!(reference.digest.is_none(), "the digest follows from the module; name a tag instead");
        let (spinner, config) =
            (Spinner::new(), self.config.as_deref().map(read_config).transpose()?.unwrap_or_default());
        let module = self.module.load(&spinner).await?;
        let manifest = module.describe(&Key::new(None, ""), &config).await?;
        spinner.show(&format!("Pushing {} bytes to {reference}", module.wasm.bytes.len()));
        let pushed = registry.push(&module.wasm, &manifest, module.module.interfaces()).await;
        let pinned = reference.pinned(&pushed.with_context(|| format!("cannot push to {reference}"))?);
        drop(spinner);
        match self.output {
            Some(format) => format.print(
                &json!({"ref": pinned.to_string(), "digest": pinned.digest, "moduleDigest": module.wasm.digest}),
            ),
            None => say(&format!("Pushed {pinned}")),
        }
    }
}
