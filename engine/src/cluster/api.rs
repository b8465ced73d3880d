//! Sends requests under an identity, with a deadline and no hidden retries.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use http::{HeaderValue, Method, Response, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use trimtab_core::{HostError, Key, Object, Result, limits, reason, selector::Selector, text::cut};

use super::{Request, Resource, access::Grants, with_causes};
use crate::{bucket::Bucket, telemetry::Metrics, units::show_duration};

/// Objects in one page of a list.
const PAGE_SIZE: &str = "500";
/// Bytes in one reply: a full page of the largest objects.
const MAX_REPLY_BYTES: usize = 1 << 30;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug)]
pub(crate) struct ApiSettings {
    pub timeout: Duration,
    pub qps: f64,
    pub burst: u32,
    /// How long an access review is trusted.
    pub review_period: Duration,
}

/// One pool of connections to the API server.
pub(crate) struct Api {
    pub client: kube::Client,
    /// Without the kubeconfig's own `as-groups`, which the server would add to whoever we impersonate.
    impersonating: kube::Client,
    pub settings: ApiSettings,
    pub metrics: Arc<Metrics>,
    host: String,
    /// The server runs API Priority and Fairness, so it needs no limit from us.
    server_limits: AtomicBool,
}

impl Api {
    pub fn new(mut config: kube::Config, settings: ApiSettings, metrics: Arc<Metrics>) -> kube::Result<Arc<Self>> {
        // kube would resend any verb up to 15 times, behind the queue's back and the lease's.
        config.default_retry = false;
        let host = config.cluster_url.authority().map(ToString::to_string).unwrap_or_default();
        let (client, mut unmasked) = (kube::Client::try_from(config.clone())?, config);
        let user = &mut unmasked.auth_info;
        let acts_as_another = user.impersonate.is_some();
        (user.impersonate, user.impersonate_uid, user.impersonate_groups, user.impersonate_user_extra) =
            Default::default();
        Ok(Arc::new(Self {
            impersonating: if acts_as_another { unmasked.try_into()? } else { client.clone() },
            client,
            settings,
            metrics,
            host,
            server_limits: AtomicBool::new(false),
        }))
    }

    /// The engine's own identity, or `user` by impersonation. Each has a rate limit of its own.
    pub fn identity(self: &Arc<Self>, user: Option<&str>) -> Result<Arc<Identity>> {
        let header = |user: &str| {
            HeaderValue::from_str(user).map_err(|_| HostError::bad_request(format!("{user:?} is no user name")))
        };
        Ok(Arc::new(Identity {
            api: self.clone(),
            user: user.map(header).transpose()?,
            bucket: Mutex::new(Bucket::new(self.settings.qps, self.settings.burst)),
            grants: Grants::default(),
        }))
    }
}

pub(crate) struct Identity {
    pub api: Arc<Api>,
    user: Option<HeaderValue>,
    bucket: Mutex<Bucket>,
    pub(super) grants: Grants,
}

impl Identity {
    /// None for the engine's own.
    pub fn user(&self) -> Option<&str> {
        self.user.as_ref().and_then(|user| user.to_str().ok())
    }

    /// Lifts the client's rate limit if the server has its own.
    pub async fn probe_flow_control(&self) {
        let reply = self.within_deadline(self.exchange(Request::new(Method::HEAD, "/livez/ping"))).await;
        let schema = reply.ok().and_then(|reply| reply.headers().get("x-kubernetes-pf-flowschema-uid").cloned());
        self.api.server_limits.store(schema.is_some_and(|uid| !uid.is_empty()), Ordering::Relaxed);
    }

    /// The whole reply as text.
    pub async fn send(&self, request: Request) -> Result<String> {
        self.wait_for_turn(&request.method).await;
        let (started, method) = (Instant::now(), request.method.clone());
        let reply = self.within_deadline(async { read_text(self.accepted(request).await?).await }).await;
        let series = self.api.metrics.request_time.with_label_values(&[method.as_str(), &self.api.host]);
        series.observe(started.elapsed().as_secs_f64());
        reply
    }

    pub async fn json(&self, request: Request) -> Result<Value> {
        serde_json::from_str(&self.send(request).await?).map_err(unreadable)
    }

    /// The body of a reply that goes on and on. Its reader sets the deadline.
    pub async fn stream(&self, request: Request) -> Result<Body> {
        self.wait_for_turn(&request.method).await;
        self.within_deadline(self.accepted(request)).await
    }

    pub async fn get(&self, resource: &Resource, key: &Key, subresource: Option<&str>) -> Result<Option<Object>> {
        match self.send(Request::get(resource, key).segment(subresource.unwrap_or_default())).await {
            Ok(text) => Object::from_json(&text, &resource.kind).map(Some),
            Err(error) if error.is(reason::NOT_FOUND) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Pages through a consistent list and returns its version. An object that cannot be read is
    /// passed over, so that it fails alone.
    pub async fn list(
        &self,
        resource: &Resource,
        request: Request,
        each: &mut (dyn FnMut(Object) -> Result<()> + Send),
    ) -> Result<String> {
        let mut token = String::new();
        loop {
            let text = self.send(request.clone().query("limit", PAGE_SIZE).query("continue", &token)).await?;
            let page: Page = serde_json::from_str(&text).map_err(unreadable)?;
            for item in page.items.unwrap_or_default() {
                match Object::from_json(item.get(), &resource.kind) {
                    Ok(object) => each(object)?,
                    Err(error) => tracing::warn!(%error, "passing over an object"),
                }
            }
            match page.metadata.r#continue.filter(|next| !next.is_empty()) {
                Some(next) if next == token => {
                    return Err(HostError::unavailable("the server sent the same page twice"));
                }
                Some(next) => token = next,
                None => return Ok(page.metadata.resource_version),
            }
        }
    }

    /// The objects in `namespaces` that `keep` picks, in key order, within `budget` bytes.
    pub async fn select(
        &self,
        resource: &Resource,
        namespaces: &[Option<&str>],
        labels: &Selector,
        mut budget: usize,
        keep: impl Fn(&Object) -> bool + Send + Sync,
    ) -> Result<Vec<Object>> {
        let too_long = || HostError::limit(format!("the list has over {} bytes; use a selector", limits::REPLY_BYTES));
        let mut found = Vec::new();
        let mut take = |object: Object| {
            if keep(&object) {
                budget = budget.checked_sub(object.json().len()).ok_or_else(too_long)?;
                found.push(object);
            }
            Ok(())
        };
        for namespace in namespaces {
            self.list(resource, Request::list(resource, *namespace, labels), &mut take).await?;
        }
        found.sort_by(|a, b| a.key().cmp(b.key()));
        Ok(found)
    }

    async fn wait_for_turn(&self, method: &Method) {
        if !self.api.server_limits.load(Ordering::Relaxed) {
            let wait = self.bucket.lock().reserve();
            self.api
                .metrics
                .limiter_time
                .with_label_values(&[method.as_str(), &self.api.host])
                .observe(wait.as_secs_f64());
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
        }
    }

    async fn within_deadline<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.api.settings.timeout;
        let late =
            || HostError::new(504, "Timeout", format!("the API server did not answer within {}", show_duration(limit)));
        tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(late()))
    }

    async fn accepted(&self, request: Request) -> Result<Body> {
        let (head, body) = self.exchange(request).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let mut status: Value = serde_json::from_str(&read_text(body).await?).unwrap_or_default();
        let wait = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        if let Some(seconds) = wait {
            json_patch::merge(&mut status, &json!({"details": {"retryAfterSeconds": seconds}}));
        }
        Err(Self::refusal(head.status.as_u16(), &status))
    }

    /// Reads a Status. Proxies answer without one, and so does the server for an unknown path.
    pub fn refusal(code: u16, status: &Value) -> HostError {
        let phrase =
            http::StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason()).unwrap_or("Unknown");
        let text = |field: &str| status[field].as_str().filter(|text| !text.is_empty());
        let reason = text("reason").map_or_else(|| phrase.replace(' ', ""), Into::into);
        let message = text("message")
            .map_or_else(|| format!("the API server answered {code} {phrase}"), |text| cut(text, 8192).into());
        let mut error = HostError::new(code, reason, message);
        error.details = status.get("details").map(Value::to_string);
        error
    }

    async fn exchange(&self, request: Request) -> Result<Response<Body>> {
        if request.leadership.is_some_and(|leadership| !leadership.holds()) {
            return Err(HostError::unavailable("this replica's lease has run out"));
        }
        let mut builder = http::Request::builder().method(&request.method).uri(request.uri);
        builder = builder.header(header::ACCEPT, HeaderValue::from_static(request.accept));
        builder = builder
            .header(header::USER_AGENT, HeaderValue::from_static(concat!("trimtab/", env!("CARGO_PKG_VERSION"))));
        if !request.body.is_empty() {
            builder = builder.header(header::CONTENT_TYPE, HeaderValue::from_static(request.content_type));
        }
        if let Some(user) = &self.user {
            builder = builder.header("impersonate-user", user);
        }
        let built =
            builder.body(Body::from(request.body)).map_err(|error| HostError::bad_request(error.to_string()))?;
        let reply = if self.user.is_some() { &self.api.impersonating } else { &self.api.client }.send(built).await;
        let status = reply.as_ref().ok().map(Response::status);
        let code = status.as_ref().map_or("<error>", http::StatusCode::as_str);
        self.api.metrics.requests.with_label_values(&[code, request.method.as_str(), &self.api.host]).inc();
        reply.map_err(|error| {
            HostError::unavailable(format!("cannot reach the API server at {}: {}", self.api.host, with_causes(&error)))
        })
    }
}

/// How long the server asked us to stay away.
pub(crate) fn retry_after(error: &HostError) -> Option<Duration> {
    let details: Value = serde_json::from_str(error.details.as_deref()?).ok()?;
    Some(Duration::from_secs(details["retryAfterSeconds"].as_u64()?).min(MAX_RETRY_AFTER))
}

async fn read_text(body: Body) -> Result<String> {
    let bytes = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(unreadable)?.to_bytes();
    Ok(String::from_utf8(bytes.into()).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into()))
}

fn unreadable(cause: impl std::fmt::Display) -> HostError {
    HostError::unavailable(format!("cannot read the API server's reply: {cause}"))
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    #[serde(default)]
    resource_version: String,
    r#continue: Option<String>,
}
