//! An author's project: making one, building it, and getting the tools for that.

mod build;
mod kit;
mod saves;
mod scaffold;
mod tools;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub(crate) use build::Builder;
pub(super) use kit::put;
pub(crate) use saves::Saves;
pub(crate) use scaffold::scaffold;
pub(crate) use tools::provide;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Language {
    Rust,
    Python,
    Js,
}

impl Language {
    /// The reconciler's file, the command that tests it, and the SDK's place.
    pub fn layout(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Rust => ("src/lib.rs", "cargo test", "vendor/trimtab"),
            Self::Python => ("app.py", "python3 -m unittest", "trimtab.py"),
            Self::Js => ("app.js", "node --test", "trimtab.js"),
        }
    }
}

pub(crate) struct Project {
    pub root: PathBuf,
    language: Language,
}

impl Project {
    pub fn open(folder: &Path) -> Result<Self> {
        let root = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
        let marks = [("Cargo.toml", Language::Rust), ("app.py", Language::Python), ("app.js", Language::Js)];
        let (_, language) = marks.into_iter().find(|(file, _)| root.join(file).is_file()).with_context(|| {
            format!(
                "{} has no Cargo.toml, app.py or app.js; name a project's folder, or make one with `trimtab new NAME`",
                root.display()
            )
        })?;
        Ok(Self { root, language })
    }

    /// Where a build goes, within the project.
    pub fn usual_output(&self) -> PathBuf {
        Path::new("target").join(format!("{}.wasm", self.root.file_name().unwrap_or_default().display()))
    }
}
