//! Compiles in a child process. One function can need gigabytes to compile, no store limit covers
//! that, and the compiler keeps its scratch memory for as long as its process lives.

use std::{
    io::{Read, Write},
    process::Stdio,
};

use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::{io::AsyncWriteExt, process::Command};
use trimtab_core::text::cut;

use super::{SandboxOptions, runtime::code_config};
use crate::{
    Error,
    units::{show_bytes, show_duration},
};

/// Marks the child, and holds its limits: bytes, then seconds of processor time.
const LIMITS_VARIABLE: &str = "TRIMTAB_COMPILER_LIMITS";
/// The child's exit code for a module that is at fault.
const REFUSED: i32 = 65;
const PANICKED: i32 = 101;
const THREADS: u64 = 4;

pub(super) fn is_child() -> bool {
    std::env::var_os(LIMITS_VARIABLE).is_some()
}

pub(super) async fn compile(options: &SandboxOptions, wasm: &[u8]) -> Result<Vec<u8>, Error> {
    let cannot_run = |error: std::io::Error| Error::Failed(format!("cannot run the compiler: {error}"));
    let program = options.compiler.clone().map_or_else(std::env::current_exe, Ok).map_err(cannot_run)?;
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64).min(THREADS);
    // The processor limit ends a child whose parent was killed.
    let limits = format!("{} {}", options.compile_memory, (options.compile_timeout.as_secs() + 2) * threads);
    let mut command = Command::new(program);
    command.env_clear().env(LIMITS_VARIABLE, limits).env("RAYON_NUM_THREADS", threads.to_string());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(cannot_run)?;
    let input = child.stdin.take();
    let feed = async move {
        if let Some(mut input) = input {
            // A child that stops reading has failed, and its exit says why.
            input.write_all(wasm).await.ok();
        }
    };
    let finished =
        tokio::time::timeout(options.compile_timeout, async { tokio::join!(feed, child.wait_with_output()).1 }).await;
    let too_slow = || {
        Error::Invalid(format!(
            "compiling it took over {}, which is the limit (--compile-timeout)",
            show_duration(options.compile_timeout)
        ))
    };
    let output = finished.map_err(|_| too_slow())?.map_err(cannot_run)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(REFUSED) => Err(Error::invalid(cut(complaint.trim(), 2048))),
        Some(PANICKED) if !complaint.contains("ThreadPool") => {
            Err(Error::invalid("it is damaged in a way that the compiler cannot read; build or copy it again"))
        }
        _ if complaint.contains("alloc") || complaint.contains("memory") || complaint.contains("ThreadPool") => {
            Err(Error::Invalid(format!(
                "compiling it needed over {}, which is the limit (--compile-memory)",
                show_bytes(options.compile_memory)
            )))
        }
        _ => Err(Error::Failed(format!("the compiler ended with {}: {}", output.status, cut(complaint.trim(), 1024)))),
    }
}

/// In the child: reads a module on standard input and writes its code on standard output.
pub(super) fn serve() {
    let Ok(limits) = std::env::var(LIMITS_VARIABLE) else { return };
    let limits = limits.split(' ').map(|number| number.parse().ok()).chain([Some(0)]);
    for (resource, limit) in [Resource::Data, Resource::Cpu, Resource::Core].into_iter().zip(limits) {
        // macOS refuses to limit data.
        setrlimit(resource, Rlimit { current: limit, maximum: limit }).ok();
    }
    let mut wasm = Vec::new();
    let compiled =
        std::io::stdin().read_to_end(&mut wasm).map_err(|error| error.to_string()).and_then(|_| precompile(wasm));
    let mut out = std::io::stdout();
    std::process::exit(match compiled {
        Ok(code) => i32::from(out.write_all(&code).and_then(|()| out.flush()).is_err()),
        Err(cause) => {
            eprintln!("{cause}");
            REFUSED
        }
    });
}

fn precompile(mut wasm: Vec<u8>) -> Result<Vec<u8>, String> {
    let damaged = |cause: String| {
        if cause.contains("end-of-file") || cause.contains("unexpected end") || cause.contains("out of bounds") {
            return format!("it is cut short or damaged; build or copy it again ({cause})");
        }
        format!("it is not a valid module for the trimtab:controller contract: {cause}")
    };
    let engine = wasmtime::Engine::new(&code_config()).map_err(|error| format!("{error:#}"))?;
    // Bytes 6 and 7 hold the layer: 0 for a core module, 1 for a component.
    if wasm.get(6) == Some(&0) {
        // The encoder trusts the lengths in a module, and panics on false ones.
        wasmtime::Module::validate(&engine, &wasm).map_err(|error| damaged(format!("{error:#}")))?;
        wasm = componentize(&wasm).map_err(damaged)?;
    }
    engine.precompile_component(&wasm).map_err(|error| damaged(format!("{error:#}")))
}

/// Wraps a valid core module that was built with wit-bindgen.
pub(crate) fn componentize(wasm: &[u8]) -> Result<Vec<u8>, String> {
    let mut encoder = wit_component::ComponentEncoder::default();
    encoder.validate(true).module(wasm).and_then(|encoder| encoder.encode()).map_err(|error| format!("{error:#}"))
}
