//! Calls outside the cluster. Where they may go is the backend's to decide.

use std::time::Duration;

use super::Run;
use crate::{
    HostError, Kind, Result,
    backend::{Answer, Call},
    limits,
    options::SendOptions,
    outbound::{HttpRequest, HttpResponse},
    report::Action,
    text::cut,
};

/// TRACE would echo the headers that the guest must not see, and CONNECT would leave the origin.
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

#[doc(hidden)]
impl Run {
    pub async fn send_http(
        &self,
        method: &str,
        url: String,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
        options: SendOptions,
    ) -> Result<HttpResponse> {
        let timeout = options.timeout_ms.map_or(limits::HTTP_TIMEOUT, Duration::from_millis).min(limits::MAX_REQUEUE);
        let request = HttpRequest { method: cut(method, 20).to_uppercase(), url, headers, body, timeout };
        self.noting_failure(async {
            self.check_outside_call(&request)?;
            let target = Kind::new("", &request.method).named(cut(&self.mask(request.place()), 256));
            let answer = self.0.backend.call(Call::Send(request)).await;
            self.record(Action::Called, &target, answer.as_ref().err());
            match answer? {
                Answer::Response(response) => Ok(response),
                _ => Err(HostError::unavailable("the call had no reply")),
            }
        })
        .await
    }

    fn check_outside_call(&self, request: &HttpRequest) -> Result<()> {
        if !METHODS.contains(&request.method.as_str()) {
            return Err(HostError::bad_request(format!("the method must be one of {}", METHODS.join(", "))));
        }
        if request.is_safe() { self.spend() } else { self.spend_on_write() }?;
        let head = request.url.len() + request.headers.iter().map(|(k, v)| k.len() + v.len() + 4).sum::<usize>();
        let calls = &mut self.state().outside_calls;
        *calls += 1;
        let bounds = [
            ("calls in one run", *calls, limits::HTTP_CALLS),
            ("bytes in the URL and headers", head, limits::HTTP_HEAD_BYTES),
            ("bytes in the body", request.body.len(), limits::HTTP_REQUEST_BYTES),
        ];
        match bounds.iter().find(|(_, count, limit)| count > limit) {
            Some((what, _, limit)) => Err(HostError::limit(format!("outside calls are limited to {limit} {what}"))),
            None => Ok(()),
        }
    }
}
