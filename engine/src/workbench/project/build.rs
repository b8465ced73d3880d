//! Turns a project into one component.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tokio::process::Command;

use super::{Language, Project, kit, tools::provide};
use crate::module::Wasm;

/// With no LTO, `dev` and `build` share what they have compiled, and a save is linked in a moment.
const PROFILE: [&str; 5] =
    ["inherits='release'", "opt-level='s'", "panic='abort'", "strip=true", "package.'*'.incremental=false"];

pub(crate) struct Builder {
    pub project: Project,
    tool: PathBuf,
    /// Keeps the compiler's state for the next build.
    incremental: bool,
}

/// Standard error stays the user's, for progress and for the compiler's messages.
async fn output_of(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let running = command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let output = running.with_context(|| format!("cannot run {program}; install it"))?.wait_with_output().await?;
    ensure!(output.status.success(), "the build failed; the compiler's messages are above");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

impl Builder {
    pub async fn new(project: Project, cache_dir: &Path, incremental: bool) -> Result<Self> {
        let tool = match project.language {
            Language::Rust => "guest-rustc",
            Language::Python => "componentize-py",
            Language::Js => "jco",
        };
        Ok(Self { tool: provide(cache_dir, &[tool]).await?.join(tool), project, incremental })
    }

    /// Also leaves it at `output`.
    pub async fn build(&self, output: &Path) -> Result<Wasm> {
        let scratch = tempfile::tempdir()?;
        let (wit, mut built) = (scratch.path().join("wit"), scratch.path().join("module.wasm"));
        kit::unpack("wit", &wit)?;
        let (root, mut tool) = (&self.project.root, Command::new(&self.tool));
        tool.current_dir(root);
        match self.project.language {
            Language::Rust => built = self.cargo().await?,
            Language::Python => {
                kit::unpack("python/trimtab_guest.py", &scratch.path().join("trimtab_guest.py"))?;
                // The tool follows no link out of a folder that it was given.
                let helper = root.join("trimtab.py").canonicalize().unwrap_or_else(|_| root.join("trimtab.py"));
                tool.args(["--quiet", "--world", "guest", "--wit-path"])
                    .arg(&wit)
                    .args(["componentize", "trimtab_guest"]);
                for folder in [scratch.path(), helper.parent().unwrap_or(root), root] {
                    tool.arg("--python-path").arg(folder);
                }
                output_of(tool.arg("--output").arg(&built)).await?;
            }
            Language::Js => {
                for file in ["guest.js", "bundle.js"] {
                    kit::unpack(&format!("js/{file}"), &root.join("target").join(file))?;
                }
                tool.args([
                    "componentize",
                    "target/guest.js",
                    "--bundle",
                    "--bundle-config",
                    "target/bundle.js",
                    "--world-name",
                    "guest",
                    "--wit",
                ])
                .arg(&wit);
                output_of(tool.args(["--disable", "http", "fetch-event", "--out"]).arg(&built)).await?;
            }
        }
        let wasm = Wasm::from_file(&built).and_then(Wasm::into_component);
        let wasm = wasm.map_err(|cause| anyhow!("cannot use what the build made: {cause}"))?;
        kit::put(output, &wasm.bytes).map(|()| wasm)
    }

    async fn cargo(&self) -> Result<PathBuf> {
        let mut cargo = Command::new("cargo");
        cargo.current_dir(&self.project.root).env("RUSTC", &self.tool);
        cargo.args(["build", "--lib", "--target=wasm32-unknown-unknown", "--message-format=json-render-diagnostics"]);
        // The compiler may be another than that of `cargo test`, and neither should undo the other's work.
        let target = std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| "target".into(), PathBuf::from);
        cargo.arg("--target-dir").arg(target.join("wasm")).arg("--profile=trimtab");
        cargo.args(PROFILE.map(|setting| format!("--config=profile.trimtab.{setting}")));
        let messages =
            output_of(cargo.arg(format!("--config=profile.trimtab.incremental={}", self.incremental))).await?;
        let files = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok()?["filenames"].as_array().cloned());
        let mut module = files
            .flatten()
            .filter_map(|file| file.as_str().map(PathBuf::from))
            .filter(|file| file.extension() == Some("wasm".as_ref()));
        module
            .next_back()
            .context("the build made no module; set `crate-type = [\"cdylib\"]` under [lib] in Cargo.toml")
    }
}
