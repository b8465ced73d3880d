//! Profiles in pprof's format, under `/debug/pprof/`.

use std::{collections::HashMap, error::Error, io::Write, time::Duration};

use flate2::{Compression, write::GzEncoder};
use pprof::protos::Message;
use warp::{Reply, http::StatusCode, reply::Response};

use super::{metrics::failure, plain};

const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 300;

pub(super) async fn answer(name: &str, query: &HashMap<String, String>) -> Response {
    let seconds = query.get("seconds").map_or(Some(DEFAULT_SECONDS), |text| text.parse().ok());
    match (name, seconds.filter(|seconds| (1..=MAX_SECONDS).contains(seconds))) {
        ("", _) => plain(StatusCode::OK, "cmdline\nprofile\n"),
        ("cmdline", _) => plain(
            StatusCode::OK,
            std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect::<Vec<_>>().join("\0"),
        ),
        ("profile", None) => plain(StatusCode::BAD_REQUEST, format!("seconds must be from 1 to {MAX_SECONDS}\n")),
        ("profile", Some(seconds)) => {
            let sampled = tokio::task::spawn_blocking(move || {
                sample(Duration::from_secs(seconds)).map_or_else(failure, Reply::into_response)
            });
            sampled.await.unwrap_or_else(failure)
        }
        _ => plain(StatusCode::NOT_FOUND, "no such profile\n"),
    }
}

fn sample(length: Duration) -> Result<Vec<u8>, Box<dyn Error>> {
    // Unwinding from a signal inside these libraries can deadlock.
    let profiler = pprof::ProfilerGuardBuilder::default()
        .frequency(99)
        .blocklist(&["libc", "libgcc", "pthread", "vdso"])
        .build()?;
    std::thread::sleep(length);
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(&profiler.report().build()?.pprof()?.encode_to_vec())?;
    Ok(packed.finish()?)
}
