//! What the commands do, apart from parsing and printing.

mod bundle;
mod develop;
mod diff;
mod documents;
mod engine_link;
mod install;
mod local_module;
mod observe;
mod plan;
pub(crate) mod project;
mod replay;
mod rollback;
mod samples;
mod session;
mod stand;
mod uninstall;
mod verify;
mod waiting;

pub(crate) use bundle::Bundle;
pub(crate) use develop::develop;
pub(crate) use diff::{Difference, diff};
pub(crate) use documents::read_config;
pub(crate) use engine_link::{EngineLink, engine_url};
pub(crate) use install::install;
pub(crate) use local_module::{LocalModule, registry};
pub(crate) use observe::{Overview, explain, status};
pub(crate) use plan::Installation;
pub(crate) use replay::{read_recording, replay};
pub(crate) use rollback::rollback;
pub(crate) use samples::Samples;
pub(crate) use session::Session;
pub(crate) use stand::{Stand, StandOptions};
pub(crate) use uninstall::uninstall;
pub(crate) use verify::{Check, verify};

/// Told what a long command is doing.
pub(crate) type Progress<'a> = &'a (dyn Fn(&str) + Sync);
