//! The `trimtab` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    trimtab::Sandbox::serve_as_compiler();
    // A delayed purge waits for further work, so an engine at rest would keep what loading modules took.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    trimtab::main()
}
