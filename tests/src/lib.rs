//! What the end-to-end tests, the demo, the soak and the benchmarks share: a real control plane, the
//! real engine under its least-privilege account, and a proxy between them.

pub mod api;
pub mod chaos;
pub mod engine;
pub mod misbehave;
pub mod proxy;
pub mod web;
pub mod world;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// Long enough for a loaded machine. It is only reached when something is wrong.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn built(relative: &str) -> PathBuf {
    let path = root().join(relative);
    assert!(path.exists(), "{relative} is missing; `make test` builds it");
    path
}

/// A program from the debug build, such as `trimtab` or `examples/embedded`.
pub fn program(name: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let path = own.ancestors().find(|folder| folder.ends_with("debug")).unwrap().join(name);
    assert!(path.exists(), "{name} is missing; `make test` builds it");
    path
}

pub fn guest(name: &str) -> PathBuf {
    built(&format!("target/guests/{name}.wasm"))
}

pub fn guest_bytes(name: &str) -> Vec<u8> {
    std::fs::read(guest(name)).unwrap()
}

/// The folder of an example's samples.
pub fn samples(example: &str) -> String {
    root().join("guest-examples").join(example).join("samples").display().to_string()
}

/// A program that `make tools` provides, such as `cosign`.
pub fn tool(name: &str) -> PathBuf {
    built(&format!(".tools/bin/{name}"))
}

pub fn kubectl() -> PathBuf {
    tool("kubectl")
}

/// A program that `make test-debian` provides. A test that uses one is marked `#[ignore]`.
pub fn debian_tool(name: &str) -> PathBuf {
    built(&format!(".tools/debian/usr/bin/{name}"))
}

/// A loopback port that was free a moment ago, for a program that cannot report its own. It is below
/// the range that the kernel hands out, so no connection takes it meanwhile.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000))
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// The same code under another digest.
pub fn variant(name: &str, number: u32) -> Vec<u8> {
    let custom_section = [&[0, 6, 1, b'v'][..], &number.to_le_bytes()].concat();
    [guest_bytes(name), custom_section].concat()
}

/// Polls until `look` gives `Ok`. Its last `Err` says what was seen instead.
pub async fn wait_for<T>(what: &str, mut look: impl AsyncFnMut() -> Result<T, String>) -> T {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(10));
    let patience = std::env::var("TRIMTAB_TEST_PATIENCE")
        .map_or(PATIENCE, |seconds| Duration::from_secs(seconds.parse().unwrap()));
    loop {
        match look().await {
            Ok(found) => return found,
            Err(seen) => assert!(began.elapsed() < patience, "gave up waiting for {what}\nlast seen: {seen}"),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
}

/// Waits until a condition holds, or until two expressions are equal.
#[macro_export]
macro_rules! until {
    ($condition:expr) => {
        $crate::until!($condition, true)
    };
    ($seen:expr, $wanted:expr) => {
        $crate::wait_for(
            concat!(stringify!($seen), " == ", stringify!($wanted), " at ", file!(), ":", line!()),
            async || match &$seen {
                seen if *seen == $wanted => Ok(()),
                seen => Err(format!("{seen:?}")),
            },
        )
        .await
    };
}
