//! A module's calls to the origins in `spec.egress`.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use parking_lot::RwLock;
use reqwest::{Certificate, Url};
use trimtab_core::{
    HostError, Result, limits,
    outbound::{HttpRequest, HttpResponse},
    reason,
    text::cut,
};

use super::{AllowedHosts, BodyError, failure, read_body};

/// They choose another server, or frame the message.
const RESERVED_HEADERS: [HeaderName; 6] = [
    header::HOST,
    header::CONTENT_LENGTH,
    header::TRANSFER_ENCODING,
    header::CONNECTION,
    header::UPGRADE,
    header::PROXY_AUTHORIZATION,
];

/// One origin, with what its Secrets hold.
pub(crate) struct Route {
    origin: Url,
    client: reqwest::Client,
    secret_headers: HeaderMap,
}

impl Route {
    /// No error quotes a header's value.
    pub fn new(origin: &str, authority: Option<&[u8]>, headers: &BTreeMap<String, Vec<u8>>) -> Result<Self, String> {
        let is_origin = |url: &Url| url.as_str().trim_end_matches('/') == url.origin().ascii_serialization();
        let origin = Url::parse(origin)
            .ok()
            .filter(is_origin)
            .ok_or("write the origin like https://api.example.com, with no path")?;
        let mut client = super::client();
        if let Some(pem) = authority {
            let roots = Certificate::from_pem_bundle(pem).ok().filter(|roots| !roots.is_empty());
            client = client.tls_certs_only(roots.ok_or("ca.crt in its caSecret holds no PEM certificate")?);
        } else if origin.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        let mut secret_headers = HeaderMap::new();
        for (key, bytes) in headers {
            let unusable = || {
                format!(
                    "the key {key:?} of its headersSecret is no header that may be set, or its value has a line break"
                )
            };
            let (name, mut value) = checked_header(key, bytes.trim_ascii()).ok_or_else(unusable)?;
            value.set_sensitive(true);
            secret_headers.try_insert(name, value).map_err(|_| unusable())?;
        }
        Ok(Self { origin, client: client.build().map_err(failure)?, secret_headers })
    }

    pub fn check_host(&self, hosts: &AllowedHosts) -> Result<(), String> {
        hosts.check(&self.origin)
    }

    /// A server that echoes a header, say in an error, must not hand its value to the guest.
    fn mask(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for value in self.secret_headers.values().map(HeaderValue::as_bytes) {
            let credential = value.rsplit(|byte| *byte == b' ').next().unwrap_or(value);
            for secret in [value, credential].into_iter().filter(|secret| secret.len() >= limits::SHORTEST_MASKED) {
                let found: Vec<usize> = memchr::memmem::find_iter(&bytes, secret).collect();
                found.into_iter().for_each(|at| bytes[at..at + secret.len()].fill(b'*'));
            }
        }
        bytes
    }
}

fn checked_header(name: &str, value: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let name = HeaderName::try_from(name).ok().filter(|name| !RESERVED_HEADERS.contains(name))?;
    Some((name, HeaderValue::from_bytes(value).ok()?))
}

/// Clones share their routes, so a changed Secret reaches a running controller.
#[derive(Clone, Default)]
pub(crate) struct Egress(Arc<RwLock<Vec<Arc<Route>>>>);

impl Egress {
    pub fn set(&self, routes: Vec<Route>) {
        *self.0.write() = routes.into_iter().map(Arc::new).collect();
    }

    pub async fn send(&self, request: HttpRequest) -> Result<HttpResponse> {
        let url = Url::parse(&request.url).ok().filter(|url| url.username().is_empty() && url.password().is_none());
        let url =
            url.ok_or_else(|| HostError::bad_request("the URL must be absolute, and hold no user or password"))?;
        let origin = cut(&url.origin().ascii_serialization(), 300).into_owned();
        let route = self.0.read().iter().find(|route| route.origin.origin() == url.origin()).cloned();
        let route = route.ok_or_else(|| {
            HostError::new(403, reason::FORBIDDEN, format!("the module may not call {origin}; add it to spec.egress"))
        })?;
        let mut headers = HeaderMap::new();
        for (name, value) in &request.headers {
            let unusable =
                || HostError::bad_request(format!("the header {:?} cannot be set like that", cut(name, 100)));
            let (name, value) = checked_header(name, value.as_bytes()).ok_or_else(unusable)?;
            headers.try_append(name, value).map_err(|_| unusable())?;
        }
        headers.extend(route.secret_headers.clone());
        // A compressed reply could carry an echo past the masking.
        headers.remove(header::ACCEPT_ENCODING);
        let method =
            Method::try_from(request.method.as_str()).map_err(|error| HostError::bad_request(error.to_string()))?;
        let unreachable = |cause: String| HostError::unavailable(format!("cannot call {origin}: {cause}"));
        let sending = route.client.request(method, url).headers(headers).body(request.body).timeout(request.timeout);
        let response = sending.send().await.map_err(|error| unreachable(failure(error)))?;
        let text = |value: &HeaderValue| String::from_utf8_lossy(&route.mask(value.as_bytes().into())).into_owned();
        let headers = response.headers().iter().map(|(name, value)| (name.to_string(), text(value))).collect();
        let status = response.status().as_u16();
        match read_body(response, limits::HTTP_RESPONSE_BYTES).await {
            Ok(body) => Ok(HttpResponse { status, headers, body: route.mask(body) }),
            Err(BodyError::Broken(cause)) => Err(unreachable(cause)),
            Err(too_large) => Err(HostError::limit(format!("cannot call {origin}: {too_large}"))),
        }
    }
}
