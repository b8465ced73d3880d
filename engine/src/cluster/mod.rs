//! Talking to the API server: clients, discovery, identities, access checks, events and the lease.

mod access;
mod api;
mod correlate;
mod discovery;
mod events;
mod forward;
mod lease;
mod request;

pub(crate) use access::Right;
pub(crate) use api::{Api, ApiSettings, Identity, retry_after};
pub(crate) use discovery::{Discovery, Resource};
pub(crate) use events::Recorder;
pub(crate) use forward::Forwarder;
pub use lease::LeaderElection;
pub(crate) use lease::{Elector, Leadership};
pub(crate) use request::Request;

/// An error with its causes, which hold the useful part of a network failure.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
