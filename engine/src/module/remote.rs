//! Requests for modules over the network. Every hop of a redirect passes the list of allowed hosts.

use std::time::Duration;

use http::{StatusCode, header};
use reqwest::{Request, RequestBuilder, Response, Url};

use super::Wasm;
use crate::{
    outside::{self, AllowedHosts, BodyError},
    sandbox::MAX_MODULE_BYTES,
};

const MAX_REDIRECTS: usize = 10;
/// For a manifest, a token or a signature.
pub(super) const SHORT: Duration = Duration::from_secs(30);
/// For a module.
pub(super) const LONG: Duration = Duration::from_secs(300);
/// For each next part of a reply.
const SILENCE: Duration = Duration::from_secs(30);

/// Why a module could not be had from a remote source.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Failure {
    /// Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    HostRefused(String),
    /// The bytes are not those that their digest names.
    #[error("{0}")]
    Mismatch(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unsigned(String),
}

pub(super) struct Remote {
    pub client: reqwest::Client,
    hosts: AllowedHosts,
    /// Whether a hop may go without TLS.
    plain_http: bool,
}

impl Remote {
    pub fn new(hosts: &AllowedHosts, plain_http: bool) -> Result<Self, Failure> {
        let client = outside::client().build().map_err(unavailable)?;
        Ok(Self { client, hosts: hosts.clone(), plain_http })
    }

    /// Whatever the status of the last reply. Credentials stay with the origin that they were meant for.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let mut request = request.build().map_err(unavailable)?;
        for _ in 0..=MAX_REDIRECTS {
            self.hosts.check(request.url()).map_err(Failure::HostRefused)?;
            if request.url().scheme() == "http" && !self.plain_http {
                let host = request.url().host_str().unwrap_or_default();
                return Err(Failure::HostRefused(format!("it leads from HTTPS to plain HTTP at {host}")));
            }
            let again = request.try_clone();
            let patience = if request.body().is_some() { LONG } else { SILENCE };
            let sent = tokio::time::timeout(patience, self.client.execute(request)).await;
            let response =
                sent.map_err(|_| Failure::Unavailable("it did not answer in time".into()))?.map_err(unavailable)?;
            match (again, location(&response).filter(|_| response.status().is_redirection())) {
                (Some(again), Some(url)) => request = redirected(again, url),
                _ => return Ok(response),
            }
        }
        Err(Failure::Unavailable(format!("it redirected more than {MAX_REDIRECTS} times")))
    }
}

pub(super) fn location(response: &Response) -> Option<Url> {
    response.url().join(response.headers().get(header::LOCATION)?.to_str().ok()?).ok()
}

fn redirected(mut request: Request, url: Url) -> Request {
    if request.url().origin() != url.origin() {
        request.headers_mut().remove(header::AUTHORIZATION);
    }
    *request.url_mut() = url;
    request
}

fn unavailable(error: reqwest::Error) -> Failure {
    // This is how rustls reports an answer in plain text.
    Failure::Unavailable(match outside::failure(error) {
        cause if cause.contains("InvalidContentType") => {
            "it does not speak TLS; for plain HTTP, give --insecure, `oci.insecure` or an http:// URL".into()
        }
        cause => cause,
    })
}

/// The body of a successful reply. That of any other is not shown, since it may be a private service's.
pub(super) async fn body(response: Response, what: &str, limit: usize) -> Result<Vec<u8>, Failure> {
    match response.status() {
        status if status.is_success() => outside::read_body(response, limit).await.map_err(|error| match error {
            BodyError::Broken(cause) => Failure::Unavailable(cause),
            too_large => Failure::Invalid(format!("{what}: {too_large}")),
        }),
        StatusCode::NOT_FOUND => Err(Failure::NotFound(format!("{what} does not exist"))),
        status => Err(Failure::Unavailable(format!("the request for {what} was answered with {status}"))),
    }
}

/// A module at an http:// or https:// URL.
pub(crate) async fn download(url: &str, hosts: &AllowedHosts) -> Result<Wasm, Failure> {
    let url = Url::parse(url).map_err(|error| Failure::Invalid(format!("it is no URL ({error})")))?;
    let remote = Remote::new(hosts, url.scheme() == "http")?;
    hosts.check(&url).map_err(Failure::HostRefused)?;
    let response = remote.send(remote.client.get(url).timeout(LONG)).await?;
    unpack(body(response, "the file", MAX_MODULE_BYTES).await?).await
}

pub(super) async fn unpack(bytes: Vec<u8>) -> Result<Wasm, Failure> {
    let read = tokio::task::spawn_blocking(move || Wasm::read(bytes.as_slice())).await;
    read.map_err(|error| Failure::Unavailable(error.to_string()))?.map_err(Failure::Invalid)
}
