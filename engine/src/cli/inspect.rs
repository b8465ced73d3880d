use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use trimtab_core::{Key, Kind};

use super::{
    module::ModuleArgument,
    output::{Format, Spinner, say},
};
use crate::{
    controller::Scope,
    supervisor::{Rights, api::Spec},
    workbench::read_config,
};

#[derive(Args)]
#[command(after_help = "Example:\n  trimtab inspect target/guests/note.wasm -o json")]
pub(super) struct Inspect {
    #[command(flatten)]
    module: ModuleArgument,
    /// A YAML or JSON file with the module's configuration, on which its manifest may depend
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Inspect {
    pub async fn execute(self) -> Result<()> {
        let config = self.config.as_deref().map(read_config).transpose()?.unwrap_or_default();
        let spinner = Spinner::new();
        let module = self.module.load(&spinner).await?;
        let manifest = module.describe(&Key::new(None, ""), &config).await?;
        drop(spinner);
        let rules = Rights::of(
            &Key::new(Some("trimtab-system"), &manifest.name),
            &manifest,
            &Spec::default(),
            &Scope::default(),
            None,
        )
        .await?
        .all();
        let (digest, size) = (&module.wasm.digest, module.wasm.bytes.len());
        if let Some(format) = self.output {
            return format.print(&json!({"digest": digest, "size": size, "manifest": manifest, "rules": rules}));
        }
        say(&format!("{} {}\nDigest:  {digest}\nSize:    {size} bytes", manifest.name, manifest.version))?;
        for controller in &manifest.controllers {
            say(&format!("\nController {}\n  for        {}", controller.name, controller.subject.kind()))?;
            let watched: Vec<Kind> = controller.watches.iter().map(|watch| watch.kind()).collect();
            for (verb, kinds) in [("owns", &controller.owns), ("reads", &controller.reads), ("watches", &watched)] {
                kinds.iter().try_for_each(|kind| say(&format!("  {verb:10} {kind}")))?;
            }
            say(&format!("  status     {}\n  finalizer  {}", controller.keeps_status(), controller.finalizer))?;
        }
        for webhook in &manifest.webhooks {
            say(&format!("\n{:?} webhook {}\n  for        {}", webhook.form, webhook.name, webhook.kind()))?;
        }
        for crd in manifest.converted_crds() {
            say(&format!("\nConversion of {}", crd["metadata"]["name"].as_str().unwrap_or_default()))?;
        }
        say("\nPermissions")?;
        rules.iter().try_for_each(|rule| say(&format!("  {rule}")))
    }
}
