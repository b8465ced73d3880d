//! What all of a sandbox's modules share: the wasmtime engine, its pool and its limits.

use std::sync::{Arc, atomic::AtomicUsize};

use prometheus::IntCounterVec;
use tokio::sync::Semaphore;
use wasmtime::{
    Config, Enabled, PoolingAllocationConfig,
    component::{HasSelf, Linker},
};

use super::{
    SandboxOptions, bindings::GuestWithHooks, compiler, cpu::Scheduler, host::Host, resident::LASTING_MODULES,
};
use crate::folder::Folder;

/// Instances for reconciles at once.
const RUN_SLOTS: u32 = 256;
/// How many of those may be a module's second or later, so that the rest stay free for other modules.
const EXTRA_SLOTS: u32 = 128;
/// Instances for `describe` and `map-event`, which must not wait behind reconciles.
const HOOK_SLOTS: u32 = 32;
/// Instances for webhooks, on which a reconcile may be waiting.
const WEBHOOK_SLOTS: u32 = 64;
/// How many of those one module may hold.
pub(super) const WEBHOOK_SLOTS_EACH: usize = 8;
const MEMORIES: u32 = 4;
const TABLES: u32 = 8;
const CORE_INSTANCES: u32 = 128;
const TABLE_ELEMENTS: usize = 1 << 20;
const COMPILERS: usize = 2;
/// Memory that is reset in place after a run, which is quicker than faulting it in again.
const KEEP_RESIDENT: usize = 256 << 10;

pub(super) struct Runtime {
    pub options: SandboxOptions,
    pub engine: wasmtime::Engine,
    pub linker: Linker<Host>,
    pub code: Folder,
    pub scheduler: Scheduler,
    pub run_slots: Arc<Semaphore>,
    pub extra_slots: Arc<Semaphore>,
    pub hook_slots: Arc<Semaphore>,
    pub webhook_slots: Arc<Semaphore>,
    pub lasting_modules: Arc<Semaphore>,
    pub compilers: Semaphore,
    /// Bytes of `options.max_guest_memory` that runs hold.
    pub memory_in_use: Arc<AtomicUsize>,
    pub compilations: Option<IntCounterVec>,
}

/// The settings that compiled code depends on.
pub(super) fn code_config() -> Config {
    let mut config = Config::new();
    config.epoch_interruption(true).wasm_backtrace_max_frames(None).generate_address_map(false);
    // Only native debuggers use these tables, and registering them reads them all.
    config.native_unwind_info(false);
    // A run must be a function of its input on any processor.
    config.relaxed_simd_deterministic(true).wasm_memory64(false);
    config
}

impl Runtime {
    pub fn new(options: SandboxOptions, compilations: Option<IntCounterVec>) -> Result<Self, String> {
        if compiler::is_child() {
            return Err(
                "this program was started to compile a module; call Sandbox::serve_as_compiler first in main".into()
            );
        }
        let slots = RUN_SLOTS + HOOK_SLOTS + WEBHOOK_SLOTS;
        let mut pool = PoolingAllocationConfig::new();
        pool.total_component_instances(slots).total_stacks(slots);
        pool.max_core_instances_per_component(CORE_INSTANCES).total_core_instances(slots * CORE_INSTANCES);
        pool.max_memories_per_component(MEMORIES).max_memories_per_module(MEMORIES).total_memories(slots * MEMORIES);
        pool.max_tables_per_component(TABLES).max_tables_per_module(TABLES).total_tables(slots * TABLES);
        pool.table_elements(TABLE_ELEMENTS).max_core_instance_size(4 << 20).max_component_instance_size(8 << 20);
        pool.linear_memory_keep_resident(KEEP_RESIDENT)
            .table_keep_resident(KEEP_RESIDENT / 4)
            .pagemap_scan(Enabled::Auto);
        pool.max_unused_warm_slots(16);
        let cannot_start = |error: wasmtime::Error| format!("cannot start the sandbox: {error:#}");
        let engine = wasmtime::Engine::new(code_config().allocation_strategy(pool)).map_err(cannot_start)?;
        let mut linker = Linker::new(&engine);
        GuestWithHooks::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host).map_err(cannot_start)?;
        wasmtime_wasi::p2::add_to_linker_async(&mut linker).map_err(cannot_start)?;
        let semaphore = |permits: u32| Arc::new(Semaphore::new(permits as usize));
        Ok(Self {
            code: Folder::open(&options.cache_dir.join("code"))?,
            scheduler: Scheduler::new(&engine).map_err(|error| cannot_start(error.into()))?,
            run_slots: semaphore(RUN_SLOTS),
            extra_slots: semaphore(EXTRA_SLOTS),
            hook_slots: semaphore(HOOK_SLOTS),
            webhook_slots: semaphore(WEBHOOK_SLOTS),
            lasting_modules: semaphore(LASTING_MODULES),
            compilers: Semaphore::new(COMPILERS),
            memory_in_use: Arc::default(),
            options,
            engine,
            linker,
            compilations,
        })
    }
}
