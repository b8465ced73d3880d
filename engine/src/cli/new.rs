use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::output::say;
use crate::workbench::project::{Language, scaffold};

#[derive(Args)]
#[command(after_help = "Examples:\n  trimtab new hello\n  trimtab new web-site --lang python")]
pub(super) struct New {
    /// The folder to make. The module and its kind are named after it
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// The language of the reconciler
    #[arg(long, value_name = "LANGUAGE", default_value = "rust")]
    lang: Language,
}

impl New {
    pub fn execute(self) -> Result<()> {
        scaffold(&self.folder, self.lang)?;
        let (folder, (source, test, _)) = (self.folder.display(), self.lang.layout());
        say(&format!("Made {folder}, whose reconciler is in {source}. Next:\n  cd {folder}\n  {test}\n  trimtab dev"))
    }
}
