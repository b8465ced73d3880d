//! Compiles, links and limits modules. The only part of the engine that names wasmtime.

mod bindings;
mod code;
mod compiler;
mod config;
mod cpu;
mod guest;
mod hooks;
mod host;
mod linked;
mod memory;
mod module;
mod resident;
mod runtime;
mod wasi;

use std::{path::PathBuf, sync::Arc, time::Duration};

pub(crate) use compiler::componentize;
pub(crate) use config::check_config;
pub(crate) use guest::Limits;
pub(crate) use hooks::Hooks;
pub use module::Module;
use runtime::Runtime;

use crate::Error;

/// Bytes in a module, also after decompression.
pub(crate) const MAX_MODULE_BYTES: usize = 64 << 20;

/// Settings for a [`Sandbox`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SandboxOptions {
    /// Where compiled code is kept. It is run as it is found, so no one else may write there.
    pub cache_dir: PathBuf,
    /// The program that compiles: `trimtab`, or one that calls [`Sandbox::serve_as_compiler`].
    /// None is this program.
    pub compiler: Option<PathBuf>,
    /// How long one compilation may take. 3 min by default.
    pub compile_timeout: Duration,
    /// Bytes that one compilation may take. 2 GiB by default.
    pub compile_memory: usize,
    /// Bytes that all runs together may take, beyond 4 MiB each. 1 GiB by default.
    pub max_guest_memory: usize,
}

impl SandboxOptions {
    /// The defaults, with compiled code kept under `cache_dir`.
    pub fn new(cache_dir: impl Into<PathBuf>) -> Self {
        Self {
            cache_dir: cache_dir.into(),
            compiler: None,
            compile_timeout: Duration::from_secs(180),
            compile_memory: 2 << 30,
            max_guest_memory: 1 << 30,
        }
    }
}

/// Loads `.wasm` files, and bounds all their runs together. One is enough for a process.
#[derive(Clone)]
pub struct Sandbox(Arc<Runtime>);

impl Sandbox {
    /// Modules are compiled in a child process, which is by default this same program. Call this
    /// first in `main`: in that child it compiles and exits, and otherwise it returns at once.
    pub fn serve_as_compiler() {
        compiler::serve();
    }

    /// Opens the cache folder and reserves address space for instances.
    pub fn new(options: SandboxOptions) -> Result<Self, Error> {
        Self::counting(options, None)
    }

    pub(crate) fn counting(
        options: SandboxOptions,
        compilations: Option<prometheus::IntCounterVec>,
    ) -> Result<Self, Error> {
        Runtime::new(options, compilations).map(|runtime| Self(Arc::new(runtime))).map_err(Error::Invalid)
    }

    /// Compiles a component, or a core module built with wit-bindgen, unless its code is in the
    /// cache folder, and links it. [`Error::Invalid`] means that trying again will not help.
    pub async fn load(&self, wasm: &[u8]) -> Result<Module, Error> {
        Module::link(self.0.clone(), code::obtain(&self.0, wasm).await?).await
    }
}
