//! The cache of compiled code.

use std::{
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read},
    os::fd::AsRawFd,
    sync::Arc,
};

use sha2::{Digest, Sha256};
use trimtab_core::text::hex;
use wasmtime::component::Component;

use super::{MAX_MODULE_BYTES, compiler, runtime::Runtime};
use crate::{Error, units::show_bytes};

/// Checked code. Its file stays open, so it can be mapped also after the folder has dropped it.
pub(super) struct Code(File);

pub(super) async fn obtain(runtime: &Arc<Runtime>, wasm: &[u8]) -> Result<Code, Error> {
    if wasm.len() > MAX_MODULE_BYTES {
        return Err(Error::Invalid(format!("it is larger than {}, which is the limit", show_bytes(MAX_MODULE_BYTES))));
    }
    // This also refuses precompiled code, which would run as it is.
    if !wasm.starts_with(b"\0asm") {
        return Err(Error::invalid("it is not a WebAssembly file; give the .wasm file that the build made"));
    }
    let mut settings = DefaultHasher::new();
    runtime.engine.precompile_compatibility_hash().hash(&mut settings);
    let name = format!("{}-{:016x}", hex(&Sha256::digest(wasm)), settings.finish());
    if let Ok(code) = on_disk(runtime, &name, None).await {
        return Ok(code);
    }
    let _turn = runtime.compilers.acquire().await;
    if let Ok(code) = on_disk(runtime, &name, None).await {
        return Ok(code);
    }
    let compiled = compiler::compile(&runtime.options, wasm).await;
    let result = if compiled.is_ok() { "success" } else { "error" };
    runtime.compilations.iter().for_each(|count| count.with_label_values(&[result]).inc());
    on_disk(runtime, &name, Some(compiled?)).await
}

/// Stores `fresh` code if there is any, and opens what is stored.
async fn on_disk(runtime: &Arc<Runtime>, name: &str, fresh: Option<Vec<u8>>) -> Result<Code, Error> {
    let (runtime, name) = (runtime.clone(), name.to_owned());
    let work = move || {
        let unusable = |error: io::Error| Error::Failed(format!("cannot use the cache folder: {error}"));
        if let Some(code) = fresh {
            runtime.code.put(&format!("{name}.code"), &code).map_err(unusable)?;
            runtime
                .code
                .put(&format!("{name}.sum"), seal(&name, &mut code.as_slice()).map_err(unusable)?.as_bytes())
                .map_err(unusable)?;
        }
        Code::open(&runtime, &name).map_err(unusable)
    };
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Failed(error.to_string()))?
}

/// Binds code to the module and settings that it was compiled from.
fn seal(name: &str, code: &mut impl Read) -> io::Result<String> {
    let mut hasher = Sha256::new_with_prefix(name);
    io::copy(code, &mut hasher)?;
    Ok(hex(&hasher.finalize()))
}

impl Code {
    fn open(runtime: &Runtime, name: &str) -> io::Result<Self> {
        let mut file = runtime.code.file(&format!("{name}.code"))?;
        if io::read_to_string(runtime.code.file(&format!("{name}.sum"))?.take(128))? != seal(name, &mut file)? {
            return Err(io::Error::other("the code does not match its checksum"));
        }
        Ok(Self(file))
    }

    #[allow(unsafe_code)]
    pub fn map(&self, engine: &wasmtime::Engine) -> Result<Component, Error> {
        // SAFETY: wasmtime runs this file as native code. Its checksum showed that it is what our own
        // compiler made from this module, the folder is writable by this user alone, and files in it
        // are replaced, never changed.
        unsafe { Component::deserialize_file(engine, format!("/dev/fd/{}", self.0.as_raw_fd())) }.map_err(|error| {
            match error.root_cause().is::<io::Error>() {
                true => Error::Failed(format!("cannot map its code: {error:#}")),
                false => Error::Invalid(format!("it needs more than the sandbox gives one module: {error:#}")),
            }
        })
    }
}
