//! A recorded run as a unit test.

use trimtab_core::recording::Recording;

use super::native::{Native, finish};
use crate::{Action, export::Module};

/// What [`replay`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Replayed {
    /// How this code ended.
    pub action: Action,
    /// How the recorded run ended.
    pub recorded: Action,
    /// The first call that differs from the recording, in words. Every call from there on failed.
    pub departure: Option<String>,
}

/// Runs the module over a file that `trimtab explain --record` saved, with the same input and the
/// same replies. A breakpoint in the reconciler sees what production saw.
///
/// ```no_run
/// # use trimtab_sdk::prelude::*;
/// # export_controllers!(Controller::dynamic(&Kind::new("v1", "Pod"), |_, _| Ok(Action::done())));
/// let run = trimtab_sdk::testing::replay(TrimtabModule, &std::fs::read_to_string("failure.json").unwrap());
/// assert_eq!(run.departure, None);
/// ```
///
/// # Panics
/// If the text is no recording, or if the reconciler does.
#[track_caller]
pub fn replay<M: Module>(_module: M, recording: &str) -> Replayed {
    let recording = super::must("read the recording", Recording::parse(recording));
    let replayed = finish(recording.replay(&Native::of::<M>()));
    Replayed {
        action: replayed.report.outcome,
        recorded: recording.outcome,
        departure: replayed.departure.map(|departure| departure.to_string()),
    }
}
