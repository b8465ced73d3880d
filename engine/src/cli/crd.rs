use anyhow::Result;
use clap::Args;
use kube::CustomResourceExt;

use super::output::Format;
use crate::supervisor::api::WasmController;

#[derive(Args)]
#[command(after_help = "Example:\n  trimtab crd | kubectl apply -f -")]
pub(super) struct Crd {
    /// The format to print in
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

impl Crd {
    pub fn execute(self) -> Result<()> {
        self.output.print(&serde_json::to_value(WasmController::crd())?)
    }
}
