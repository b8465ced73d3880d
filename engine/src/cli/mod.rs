//! The command line: one file for each subcommand, which parses, calls and prints.

mod build;
mod completions;
mod connection;
mod crd;
mod dev;
mod diff;
mod engine_flags;
mod explain;
mod inspect;
mod install;
mod module;
mod new;
mod output;
mod push;
mod replay;
mod rollback;
mod run;
mod signals;
mod status;
mod target;
mod uninstall;
mod verify;
mod waiting;
mod webhook_flags;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use trimtab_core::text::printable;

const EXAMPLES: &str = "Examples:
  trimtab new hello && cd hello && trimtab dev
  trimtab build && trimtab diff target/hello.wasm && trimtab install target/hello.wasm
  trimtab explain hello/hello";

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
    /// Run a project on a local cluster, and reload it on every save
    Dev(dev::Dev),
    /// Check on a local cluster that a module settles, repairs, survives crashes and cleans up
    Verify(verify::Verify),
    /// Run the engine
    Run(Box<run::Run>),
    /// Print the WasmController CRD
    Crd(crd::Crd),
    /// Install or upgrade a module, with its ServiceAccount and RBAC, and wait until it runs
    Install(install::Install),
    /// Show what installing a module would change, and change nothing
    Diff(diff::Diff),
    /// Return to the module before
    Rollback(rollback::Rollback),
    /// Show each controller's module, objects, queue, rates and cost
    Status(status::Status),
    /// Show why an object last ran, what that run did, and what it waits for
    Explain(explain::Explain),
    /// Repeat a recorded run, with no cluster
    Replay(replay::Replay),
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

impl Command {
    async fn execute(self) -> Result<ExitCode> {
        let ended = match self {
            Self::Diff(command) => return command.execute().await,
            Self::Replay(command) => return command.execute().await,
            Self::Verify(command) => return command.execute().await,
            Self::New(command) => command.execute(),
            Self::Build(command) => command.execute().await,
            Self::Dev(command) => command.execute().await,
            Self::Run(command) => command.execute().await,
            Self::Crd(command) => command.execute(),
            Self::Install(command) => command.execute().await,
            Self::Rollback(command) => command.execute().await,
            Self::Status(command) => command.execute().await,
            Self::Explain(command) => command.execute().await,
            Self::Uninstall(command) => command.execute().await,
            Self::Inspect(command) => command.execute().await,
            Self::Push(command) => command.execute().await,
            Self::Completions(command) => command.execute(),
        };
        ended.map(|()| ExitCode::SUCCESS)
    }
}

/// The `trimtab` binary.
pub fn main() -> ExitCode {
    crate::install_crypto();
    let command = Cli::parse().command;
    // For these, 1 is a finding.
    let failure = if matches!(command, Command::Diff(_) | Command::Replay(_) | Command::Verify(_)) { 2 } else { 1 };
    // The other half are for guests that compute for long. Fewer threads also hand less work to each other.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2).max(1);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let ended = runtime.context("cannot start threads").and_then(|runtime| {
        let ended = runtime.block_on(command.execute());
        runtime.shutdown_background();
        ended
    });
    ended.unwrap_or_else(|error| {
        let lacks_right = error.to_string().contains(" is forbidden: User ");
        let way_out = if lacks_right { "; ask for that right, or use a --context that has it" } else { "" };
        eprintln!("error: {}{way_out}", printable(&crate::cluster::with_causes(&*error)));
        failure.into()
    })
}
