//! Waits for the engine to act on a WasmController.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use trimtab_core::{Key, Object};

use super::{Progress, Session};
use crate::units::show_duration;

const POLL: Duration = Duration::from_millis(50);
/// A wait that is shorter than this needs no explanation.
const USUAL: Duration = Duration::from_secs(5);

/// `judge` ends the wait, or says why it goes on. `overdue` says what is so if the time runs out.
pub(super) async fn wait_for<T>(
    session: &Session,
    owner: &Key,
    (timeout, overdue): (Duration, &str),
    progress: Progress<'_>,
    judge: impl Fn(Option<Object>) -> Result<ControlFlow<T, String>>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        match judge(session.controller(owner).await?)? {
            ControlFlow::Break(found) => return Ok(found),
            ControlFlow::Continue(state) if began.elapsed() >= timeout => {
                bail!("after {}, {owner} {overdue}: {state}", show_duration(timeout))
            }
            ControlFlow::Continue(state) if began.elapsed() >= USUAL => progress(&format!("Waiting: {state}")),
            ControlFlow::Continue(_) => progress("Waiting for the engine"),
        }
        tokio::time::sleep(POLL).await;
    }
}
