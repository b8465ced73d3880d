use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::{
    module::ModuleArgument,
    output::{Format, Spinner, say},
};
use crate::workbench::{Check, Samples, Stand, StandOptions, verify};

const EXAMPLES: &str = "Examples:
  trimtab verify target/webapp.wasm -f samples
  kustomize build config | trimtab verify webapp.wasm -f -

It starts a control plane of its own. A WasmController among the samples gives the module's config and
egress. It exits with 0 if every check passes, 1 if one fails, and 2 for an error.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Verify {
    #[command(flatten)]
    module: ModuleArgument,
    /// Files or folders of objects to try it on; - is standard input
    #[arg(short, long, value_name = "PATH", required = true)]
    filename: Vec<PathBuf>,
    /// Print for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Verify {
    pub async fn execute(self) -> Result<ExitCode> {
        let (samples, spinner) = (Samples::read(&self.filename)?, Spinner::new());
        let (module, progress) = (self.module.load(&spinner).await?, |step: &str| spinner.show(step));
        let options = StandOptions {
            cluster: None,
            controller_manager: false,
            webhook_addr: "127.0.0.1:0".into(),
            webhook_url: None,
        };
        let mut stand = Stand::start(options, &self.module.cache.path()?, &progress).await?;
        let checks = verify(&mut stand, &module, samples, &progress).await?;
        drop(spinner);
        let passed = checks.iter().all(|check| check.fault.is_none());
        match self.output {
            Some(format) => format.print(&json!({"passed": passed, "checks": checks}))?,
            None => checks.iter().try_for_each(show)?,
        }
        Ok(u8::from(!passed).into())
    }
}

fn show(Check { step, passed, fault }: &Check) -> Result<()> {
    say(&match fault {
        None => format!("ok      {step:12} {}", passed.as_deref().unwrap_or_default()),
        Some(fault) => format!("FAILED  {step:12} {}\n        Likely mistake: {}", fault.problem, fault.likely_mistake),
    })
}
