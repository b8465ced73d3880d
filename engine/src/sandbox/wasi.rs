//! WASI 0.2, for the language runtimes that need it. It grants nothing: no files, sockets or
//! environment. Output becomes log lines, and clocks and randomness come from the run's input.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rand::{RngExt, TryRng};
use trimtab_core::{Run, limits, report::Level};
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{
    HostMonotonicClock, HostWallClock, WasiCtx, WasiCtxView, WasiView,
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamError},
};

use super::host::Host;

/// Streams and pollables that a run may hold at once.
const RESOURCES: usize = 1024;
/// Bytes of each output that are kept; the last ones, which explain a trap.
const OUTPUT_BYTES: usize = 64 << 10;
const LAST_WORDS_BYTES: usize = 2048;
/// Each reading of the monotonic clock is this much later, so that a loop which waits for it ends.
const CLOCK_STEP: Duration = Duration::from_millis(1);

pub(super) struct Wasi {
    context: WasiCtx,
    table: ResourceTable,
    stdout: Output,
    stderr: Output,
}

/// It is made at the first call, so a module that uses no WASI pays nothing for it.
impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let wasi = self.wasi.get_or_insert_with(|| Box::new(Wasi::new(&self.run)));
        WasiCtxView { ctx: &mut wasi.context, table: &mut wasi.table }
    }
}

impl Wasi {
    fn new(run: &Run) -> Self {
        let (stdout, stderr, mut table) = (Output::default(), Output::default(), ResourceTable::new());
        table.set_max_capacity(RESOURCES);
        let context = WasiCtx::builder()
            .stdout(stdout.clone())
            .stderr(stderr.clone())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .wall_clock(RunBegan(Duration::from_millis(run.now_ms())))
            .monotonic_clock(Readings::default())
            .secure_random(Seeded(run.share()))
            .insecure_random(Seeded(run.share()))
            .insecure_random_seed(Seeded(run.share()).random())
            .max_random_size(limits::RANDOM_BYTES as u64)
            .build();
        Self { context, table, stdout, stderr }
    }

    /// Logs the output, and returns the end of standard error.
    pub fn finish(self, run: &Run) -> String {
        let mut last_words = String::new();
        for (stream, level, output) in [("stdout", Level::Info, self.stdout), ("stderr", Level::Warn, self.stderr)] {
            // Masked as a whole, since a Secret's value may span lines.
            last_words = run.mask(String::from_utf8_lossy(&output.0.lock()));
            for line in last_words.lines().filter(|line| !line.trim().is_empty()) {
                run.log(level, line, [("stream".to_owned(), stream.into())].into_iter().collect());
            }
        }
        last_words[last_words.ceil_char_boundary(last_words.len().saturating_sub(LAST_WORDS_BYTES))..].trim().into()
    }
}

#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> Result<(), StreamError> {
        let mut kept = self.0.lock();
        kept.extend_from_slice(&bytes);
        let excess = kept.len().saturating_sub(OUTPUT_BYTES);
        kept.drain(..excess);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        Ok(())
    }

    fn check_write(&mut self) -> Result<usize, StreamError> {
        Ok(OUTPUT_BYTES)
    }
}

#[async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

struct RunBegan(Duration);

impl HostWallClock for RunBegan {
    fn resolution(&self) -> Duration {
        Duration::from_millis(1)
    }

    fn now(&self) -> Duration {
        self.0
    }
}

#[derive(Default)]
struct Readings(AtomicU64);

impl HostMonotonicClock for Readings {
    fn resolution(&self) -> u64 {
        CLOCK_STEP.subsec_nanos().into()
    }

    fn now(&self) -> u64 {
        self.0.fetch_add(self.resolution(), Ordering::Relaxed)
    }
}

struct Seeded(Run);

impl TryRng for Seeded {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        self.try_next_u64().map(|number| number as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        let mut bytes = [0; 8];
        self.try_fill_bytes(&mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill_random(bytes);
        Ok(())
    }
}
