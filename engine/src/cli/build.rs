use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::{
    CacheDir,
    output::{Format, say},
};
use crate::workbench::project::{Builder, Project};

#[derive(Args)]
#[command(after_help = "Examples:\n  trimtab build\n  trimtab build controllers/hello --out hello.wasm")]
pub(super) struct Build {
    /// The project's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Where to put the module [default: target/NAME.wasm in the project]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    cache: CacheDir,
}

impl Build {
    pub async fn execute(self) -> Result<()> {
        let project = Project::open(&self.folder)?;
        let path = self.out.unwrap_or_else(|| self.folder.join(project.usual_output()));
        eprintln!("Building {}", project.root.display());
        let wasm = Builder::new(project, &self.cache.path()?, false).await?.build(&path).await?;
        let (path, size) = (path.strip_prefix(".").unwrap_or(&path).display().to_string(), wasm.bytes.len());
        match self.output {
            Some(format) => format.print(&json!({"path": path, "size": size, "digest": wasm.digest})),
            None => say(&format!("Built {path} ({size} bytes)")),
        }
    }
}
