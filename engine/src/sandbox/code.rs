//! The cache of compiled code. Code is mapped from its file, so idle modules cost little memory.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read},
    sync::Arc,
};

use sha2::{Digest, Sha256};
use trimtab_core::text::hex;
use wasmtime::component::Component;

use super::{MAX_MODULE_BYTES, compiler, runtime::Runtime};
use crate::{Error, units::show_bytes};

pub(super) async fn obtain(runtime: &Arc<Runtime>, wasm: &[u8]) -> Result<Component, Error> {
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
    if let Ok(component) = on_disk(runtime, &name, None).await {
        return Ok(component);
    }
    let _turn = runtime.compilers.acquire().await;
    if let Ok(component) = on_disk(runtime, &name, None).await {
        return Ok(component);
    }
    let compiled = compiler::compile(&runtime.options, wasm).await;
    let result = if compiled.is_ok() { "success" } else { "error" };
    runtime.compilations.iter().for_each(|count| count.with_label_values(&[result]).inc());
    on_disk(runtime, &name, Some(compiled?)).await
}

/// Stores `fresh` code if there is any, and maps what is stored.
async fn on_disk(runtime: &Arc<Runtime>, name: &str, fresh: Option<Vec<u8>>) -> Result<Component, Error> {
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
        map(&runtime, &name)
            .map_err(unusable)?
            .map_err(|error| Error::Invalid(format!("it needs more than the sandbox gives one module: {error:#}")))
    };
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Failed(error.to_string()))?
}

/// Binds code to the module and settings that it was compiled from.
fn seal(name: &str, code: &mut impl Read) -> io::Result<String> {
    let mut hasher = Sha256::new_with_prefix(name);
    io::copy(code, &mut hasher)?;
    Ok(hex(&hasher.finalize()))
}

#[allow(unsafe_code)]
fn map(runtime: &Runtime, name: &str) -> io::Result<wasmtime::Result<Component>> {
    let mut file = runtime.code.file(&format!("{name}.code"))?;
    if io::read_to_string(runtime.code.file(&format!("{name}.sum"))?.take(128))? != seal(name, &mut file)? {
        return Err(io::Error::other("the code does not match its checksum"));
    }
    // SAFETY: wasmtime runs this file as native code. Its checksum shows that it is what our own
    // compiler made from this module, the folder is writable by this user alone, and files in it
    // are replaced, never changed.
    Ok(unsafe { Component::deserialize_file(&runtime.engine, runtime.code.path(&format!("{name}.code"))) })
}
