use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::{
    module::ModuleArgument,
    output::{Format, Spinner, say},
    target::Target,
    waiting::Waiting,
};
use crate::workbench::{Installation, install};

const EXAMPLES: &str = "Examples:
  trimtab install target/guests/note.wasm
  trimtab install note.wasm -n team-a --scope team-a --config note.yaml
  trimtab install oci://registry.example.com/note:1.2 --public-key-secret cosign
  trimtab install note.wasm --dry-run > note.yaml";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Install {
    #[command(flatten)]
    module: ModuleArgument,
    #[command(flatten)]
    target: Target,
    /// For oci://: the Secret with which the engine logs in to the registry
    #[arg(long, value_name = "NAME")]
    pull_secret: Option<String>,
    /// For oci://: the Secret with the cosign key that the module must be signed by
    #[arg(long, value_name = "NAME")]
    public_key_secret: Option<String>,
    /// Print the objects, and do not contact the cluster
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl Install {
    pub async fn execute(self) -> Result<()> {
        let Self { pull_secret, public_key_secret, waiting, .. } = self;
        let (wanted, spinner) =
            (Installation { pull_secret, public_key_secret, ..self.target.installation()? }, Spinner::new());
        let module = self.module.load(&spinner).await?;
        if self.dry_run {
            let (bundle, _) = wanted.plan(&module, None).await?;
            drop(spinner);
            return match waiting.output {
                Some(Format::Json) => Format::Json.print(
                    &json!({"apiVersion": "v1", "kind": "List", "items": bundle.exported().collect::<Vec<_>>()}),
                ),
                _ => bundle.exported().try_for_each(|object| say("---").and_then(|()| Format::Yaml.print(object))),
            };
        }
        let session = waiting.session().await?;
        let (bundle, existing) = wanted.plan(&module, Some(&session)).await?;
        let ready = install(&session, &bundle, existing.as_ref(), waiting.timeout, &|step| spinner.show(step)).await?;
        drop(spinner);
        waiting.report_ready(&ready)
    }
}
