//! What the commands do, apart from parsing and printing.

mod bundle;
mod documents;
mod install;
mod local_module;
mod plan;
pub(crate) mod project;
mod session;
mod uninstall;

pub(crate) use bundle::Bundle;
pub(crate) use install::install;
pub(crate) use plan::Installation;
pub(crate) use session::Session;
pub(crate) use uninstall::uninstall;

pub(crate) use documents::{read_config, read_objects, read_text};
pub(crate) use local_module::{LocalModule, feature_gates, registry};

/// Told what a long command is doing.
pub(crate) type Progress<'a> = &'a (dyn Fn(&str) + Sync);
