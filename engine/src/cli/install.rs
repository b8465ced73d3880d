use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::{
    connection::Connection,
    module::ModuleArgument,
    output::{Format, Spinner, say},
};
use crate::{
    units,
    workbench::{Installation, Session, install, read_config},
};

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
    /// The WasmController's namespace, which is created if it is absent
    #[arg(short, long, default_value = "trimtab-system")]
    namespace: String,
    /// The WasmController's name [default: the name in the module's manifest]
    #[arg(long)]
    name: Option<String>,
    /// A YAML or JSON file with the module's configuration [default: in an upgrade, what it has]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Work, and have rights, in these namespaces only [default: all; in an upgrade, what it has]
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
    scope: Vec<String>,
    /// The origins that it may call, such as https://api.example.com [default: none; in an upgrade, what it has]
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',')]
    egress: Vec<String>,
    /// For oci://: the Secret with which the engine logs in to the registry
    #[arg(long, value_name = "NAME")]
    pull_secret: Option<String>,
    /// For oci://: the Secret with the cosign key that the module must be signed by
    #[arg(long, value_name = "NAME")]
    public_key_secret: Option<String>,
    /// Print the objects, and do not contact the cluster
    #[arg(long)]
    dry_run: bool,
    /// How long to wait until it is Ready
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = units::positive_duration)]
    timeout: Duration,
    /// Print the WasmController, or with --dry-run all objects, for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

impl Install {
    pub async fn execute(self) -> Result<()> {
        let config = self.config.as_deref().map(read_config).transpose()?;
        let wanted = Installation {
            namespace: self.namespace,
            name: self.name,
            config,
            scope: self.scope,
            egress: self.egress,
            pull_secret: self.pull_secret,
            public_key_secret: self.public_key_secret,
            ..Installation::default()
        };
        let spinner = Spinner::new();
        let module = self.module.load(&spinner).await?;
        if self.dry_run {
            let (bundle, _) = wanted.plan(&module, None).await?;
            drop(spinner);
            return match self.output {
                Some(Format::Json) => Format::Json.print(
                    &json!({"apiVersion": "v1", "kind": "List", "items": bundle.exported().collect::<Vec<_>>()}),
                ),
                _ => bundle.exported().try_for_each(|object| say("---").and_then(|()| Format::Yaml.print(object))),
            };
        }
        let session = Session::open(self.connection.config().await?).await?;
        let (bundle, existing) = wanted.plan(&module, Some(&session)).await?;
        let ready = install(&session, &bundle, existing.as_ref(), self.timeout, &|step| spinner.show(step)).await?;
        drop(spinner);
        let stored: Value = ready.parse()?;
        let message = stored["status"]["conditions"][0]["message"].as_str().unwrap_or_default();
        self.output.map_or_else(
            || say(&format!("WasmController {} is Ready: {message}", ready.key())),
            |format| format.print(&stored),
        )
    }
}
