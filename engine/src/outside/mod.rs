//! Requests to anything but the API server. They lend the engine's network position to whoever
//! wrote a WasmController, so every one passes the list of allowed hosts.

mod egress;
mod hosts;

use std::time::Duration;

pub(crate) use egress::{Egress, Route};
pub(crate) use hosts::AllowedHosts;
use reqwest::{ClientBuilder, Response, redirect};

use crate::{cluster::with_causes, units::show_bytes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// It follows no redirect, since each hop needs a check.
pub(crate) fn client() -> ClientBuilder {
    let builder = reqwest::Client::builder().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
    builder.user_agent(concat!("trimtab/", env!("CARGO_PKG_VERSION")))
}

/// The cause without the URL, whose query may hold a key.
pub(crate) fn failure(error: reqwest::Error) -> String {
    if error.is_timeout() { "it did not answer in time".into() } else { with_causes(&error.without_url()) }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("the reply is larger than {}, which is the limit", show_bytes(*.0))]
    TooLarge(usize),
    #[error("{0}")]
    Broken(String),
}

pub(crate) async fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>, BodyError> {
    let mut body = Vec::new();
    if response.content_length().is_some_and(|length| length > limit as u64) {
        return Err(BodyError::TooLarge(limit));
    }
    while let Some(chunk) = response.chunk().await.map_err(|error| BodyError::Broken(failure(error)))? {
        if body.len() + chunk.len() > limit {
            return Err(BodyError::TooLarge(limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
