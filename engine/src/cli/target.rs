//! The flags that say which WasmController a module is for, and with what.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::workbench::{Installation, read_config};

#[derive(Args)]
pub(super) struct Target {
    /// The WasmController's namespace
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
}

impl Target {
    pub fn installation(self) -> Result<Installation> {
        let (config, Self { namespace, name, scope, egress, .. }) =
            (self.config.as_deref().map(read_config).transpose()?, self);
        Ok(Installation { namespace, name, config, scope, egress, ..Installation::default() })
    }
}
