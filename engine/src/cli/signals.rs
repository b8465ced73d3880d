//! Stopping on request.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Returns at the first SIGTERM or SIGINT. A second one ends the process at once.
pub(super) fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    let mut signals = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (first, heard) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let mut first = Some(first);
        loop {
            tokio::select! {
                _ = signals.0.recv() => {}
                _ = signals.1.recv() => {}
            }
            let Some(first) = first.take() else { std::process::exit(1) };
            tracing::info!("stopping; a second signal stops at once");
            first.send(()).ok();
        }
    });
    Ok(async { drop(heard.await) })
}
