//! The command line: one file for each subcommand, which parses, calls and prints.

mod build;
mod completions;
mod connection;
mod crd;
mod inspect;
mod install;
mod module;
mod new;
mod output;
mod push;
mod run;
mod signals;
mod uninstall;
mod webhook_flags;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use trimtab_core::text::printable;

const EXAMPLES: &str = "Examples:
  trimtab crd | kubectl apply -f -
  trimtab run
  trimtab install target/guests/note.wasm";

/// Runs Kubernetes controllers that are shipped as .wasm files.
#[derive(Parser)]
#[command(name = "trimtab", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a new project, with a reconciler, a sample and a test
    New(new::New),
    /// Build a project into one .wasm file
    Build(build::Build),
    /// Run the engine
    Run(Box<run::Run>),
    /// Print the WasmController CRD
    Crd(crd::Crd),
    /// Install or upgrade a module, with its ServiceAccount and RBAC, and wait until it runs
    Install(install::Install),
    /// Remove what `install` made; CRDs and their objects stay
    Uninstall(uninstall::Uninstall),
    /// Show a module's manifest, permissions and digest
    Inspect(inspect::Inspect),
    /// Publish a module to an OCI registry
    Push(push::Push),
    /// Print a shell's completion script
    Completions(completions::Completions),
}

#[derive(Args)]
struct CacheDir {
    /// Where to keep compiled modules [default: trimtab in the user's cache folder]
    #[arg(long, value_name = "DIR", env = "TRIMTAB_CACHE_DIR")]
    cache_dir: Option<PathBuf>,
}

impl CacheDir {
    fn sandbox(&self) -> Result<crate::Sandbox> {
        Ok(crate::Sandbox::new(crate::SandboxOptions::new(self.path()?))?)
    }

    fn path(&self) -> Result<PathBuf> {
        self.cache_dir
            .clone()
            .or_else(|| Some(dirs::cache_dir()?.join("trimtab")))
            .context("this user has no cache folder; give --cache-dir")
    }
}

/// The `trimtab` binary.
pub fn main() -> ExitCode {
    crate::Sandbox::serve_as_compiler();
    crate::install_crypto();
    let command = Cli::parse().command;
    let ended = tokio::runtime::Runtime::new().context("cannot start threads").and_then(|runtime| {
        let ended = runtime.block_on(async {
            match command {
                Command::New(command) => command.execute().await,
                Command::Build(command) => command.execute().await,
                Command::Run(command) => command.execute().await,
                Command::Push(command) => command.execute().await,
                Command::Completions(command) => command.execute(),
                Command::Crd(command) => command.execute(),
                Command::Install(command) => command.execute().await,
                Command::Uninstall(command) => command.execute().await,
                Command::Inspect(command) => command.execute().await,
            }
        });
        runtime.shutdown_background();
        ended
    });
    ended.map_or_else(
        |error| {
            eprintln!("error: {}", printable(&crate::cluster::with_causes(&*error)));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
