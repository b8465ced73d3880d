use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use reqwest::Url;

use super::{CacheDir, connection::Connection, output::say, signals::shutdown_signal, webhook_flags::https_url};
use crate::{
    telemetry::logs,
    workbench::{
        Samples, Stand, StandOptions, develop,
        project::{Builder, Project},
    },
};

const EXAMPLES: &str = "Examples:
  trimtab dev
  trimtab dev controllers/hello -f examples/
  trimtab dev --context kind-kind

Without --context or --kubeconfig it starts a control plane of its own, whatever $KUBECONFIG says.
A WasmController among the samples gives the module's config and egress.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Dev {
    /// The project's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Files or folders of objects to apply [default: samples in the project]
    #[arg(short, long, value_name = "PATH")]
    filename: Vec<PathBuf>,
    /// Where to serve the module's webhooks
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    webhook_addr: String,
    /// The URL at which the cluster of --context reaches that address
    #[arg(long, value_name = "URL", value_parser = https_url)]
    webhook_url: Option<Url>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    cache: CacheDir,
}

impl Dev {
    pub async fn execute(mut self) -> Result<()> {
        logs::init_for_guests();
        let (project, cache_dir) = (Project::open(&self.folder)?, self.cache.path()?);
        let usual = project.root.join("samples");
        self.filename.extend((self.filename.is_empty() && usual.is_dir()).then_some(usual));
        // No save can mend what came from a pipe.
        if self.filename.contains(&"-".into()) {
            Samples::read(&self.filename)?;
        }
        let builder = Builder::new(project, &cache_dir, true).await?;
        let cluster = if self.connection.is_given() { Some(self.connection.config().await?) } else { None };
        let options = StandOptions {
            cluster,
            controller_manager: true,
            webhook_addr: self.webhook_addr,
            webhook_url: self.webhook_url,
        };
        let stand = Stand::start(options, &cache_dir, &|step| eprintln!("{step}")).await?;
        let kubeconfig = stand.kubeconfig().map(|path| format!("KUBECONFIG={} ", path.display())).unwrap_or_default();
        say(&format!(
            "In another terminal, for kubectl and trimtab:\n  export {kubeconfig}TRIMTAB_ENGINE={}",
            stand.engine_url
        ))?;
        develop(stand, &builder, &self.filename, shutdown_signal()?, &|line| drop(say(line))).await
    }
}
