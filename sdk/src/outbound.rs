//! Calls to systems outside the cluster.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Context, Error, HostError, Result,
    host::{encode, given, outbound},
    options::SendOptions,
};

/// An HTTP request, for [`Context::send`].
#[derive(Clone, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct Request {
    /// Such as `GET`.
    pub method: String,
    /// Its origin must be in the WasmController's `spec.egress`.
    pub url: String,
    /// The engine adds those in the origin's `headersSecret`.
    pub headers: Vec<(String, String)>,
    /// Empty for none.
    pub body: Vec<u8>,
    options: SendOptions,
}

impl Request {
    /// A request with no headers and no body.
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        Self {
            method: method.into(),
            url: url.into(),
            headers: Vec::new(),
            body: Vec::new(),
            options: SendOptions::new(),
        }
    }

    /// A GET request.
    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets a JSON body, and its content type.
    pub fn json(self, body: &impl Serialize) -> Result<Self, HostError> {
        Ok(self.header("content-type", "application/json").body(encode(body)?))
    }

    /// How long the whole exchange may take. The default is 10 s.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { options: self.options.timeout_ms(u64::try_from(limit.as_millis()).unwrap_or(u64::MAX)), ..self }
    }
}

/// The reply to a [`Request`], whatever its status.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Response {
    /// Such as 200. Redirects are not followed.
    pub status: u16,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    /// The whole body.
    pub body: Vec<u8>,
}

impl Response {
    /// A reply with no headers, for a test's stand-in server.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    /// The first value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Fails the run, with the reason `HTTPError`, unless the status is 2xx.
    pub fn success(self) -> Result<Self> {
        match self.status {
            200..300 => Ok(self),
            status => Err(Error::failed(format!("the server answered with status {status}")).with_reason("HTTPError")),
        }
    }

    /// The body as JSON. The error does not quote it, since it may be secret.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, HostError> {
        serde_json::from_slice(&self.body).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            HostError::bad_request(format!(
                "the reply is not the JSON that was expected, at line {line}, column {column}"
            ))
        })
    }
}

/// Outside calls.
impl Context {
    /// Sends a request to an origin in `spec.egress`. A webhook or a dry run sends only GET and HEAD.
    ///
    /// ```
    /// # use trimtab_sdk::prelude::*;
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let record = Request::new("PUT", "https://dns.example.com/records/shop").json(&json!({"ttl": 60}))?;
    /// let stored: Value = ctx.send(record)?.success()?.json()?;
    /// # Ok(()) }
    /// ```
    pub fn send(&self, request: Request) -> Result<Response, HostError> {
        let Request { method, url, headers, body, options } = request;
        let reply = outbound::send(&method, &url, &headers, &body, given(&options)?.as_deref())?;
        Ok(Response { status: reply.status, headers: reply.headers, body: reply.body })
    }
}
