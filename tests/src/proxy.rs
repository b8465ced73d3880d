//! A loopback proxy between the engine and the real API server. It records every request, and can
//! delay, cut, hold and answer them.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

type Reply = Result<Response<UnsyncBoxBody<Bytes, String>>, String>;
type Matcher = Box<dyn Fn(&Seen) -> bool + Send + Sync>;

/// One request.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub path: String,
    pub query: String,
    /// Who is impersonated; empty for the engine itself.
    pub user: String,
    pub metadata_only: bool,
    pub body: String,
    pub at: Instant,
    open: Arc<AtomicBool>,
}

impl Seen {
    /// Whether the path names the resource, as in `configmaps`, or the object, as in `configmaps/a`.
    pub fn on(&self, resource: &str) -> bool {
        format!("{}/", self.path).contains(&format!("/{resource}/"))
    }

    pub fn watches(&self, resource: &str) -> bool {
        self.on(resource) && self.is_watch()
    }

    pub fn lists(&self, resource: &str) -> bool {
        self.on(resource) && self.query.contains("limit=")
    }

    pub fn writes(&self, resource: &str) -> bool {
        self.on(resource) && self.is_write()
    }

    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }

    /// Reviews are posted, but change nothing.
    pub fn is_write(&self) -> bool {
        !["GET", "HEAD"].contains(&self.method.as_str()) && !self.path.ends_with("reviews")
    }

    pub fn is_open(&self) -> bool {
        self.open.load(Ordering::SeqCst)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answers with this code, and does not forward.
    Answer(u16),
    /// Answers 429 with this many seconds in Retry-After.
    Overloaded(u32),
    /// Forwards, then answers with this code.
    CommitThenAnswer(u16),
    /// Forwards, then closes the connection.
    DropReply,
    /// Forwards when the rule is lifted.
    Hold,
    /// Forwards, and answers when the rule is lifted.
    HoldReply,
    /// Keeps the socket open and never answers.
    Silence,
    /// For watches, also those that are open: events wait until the rule is lifted.
    DelayEvents,
}

struct Rule {
    matcher: Matcher,
    fault: Fault,
    times: usize,
    hits: watch::Sender<usize>,
    lifted: CancellationToken,
}

/// A rule in force. Dropping it lifts the rule.
pub struct Injected(Arc<Rule>);

impl Injected {
    pub fn hits(&self) -> usize {
        *self.0.hits.borrow()
    }

    pub async fn hit(&self) {
        crate::until!(self.hits() > 0);
    }
}

impl Drop for Injected {
    fn drop(&mut self) {
        self.0.lifted.cancel();
    }
}

struct State {
    upstream: kube::Client,
    seen: Mutex<Vec<Seen>>,
    rules: Mutex<Vec<Arc<Rule>>>,
    cut: Mutex<CancellationToken>,
    closing: Mutex<CancellationToken>,
}

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<State>,
    _server: AbortOnDropHandle<Infallible>,
}

impl Proxy {
    /// Callers bring their own credentials.
    pub async fn start(mut config: kube::Config) -> Self {
        (config.auth_info, config.default_retry) = (Default::default(), false);
        let state = Arc::new(State {
            upstream: config.try_into().unwrap(),
            seen: Mutex::default(),
            rules: Mutex::default(),
            cut: Mutex::default(),
            closing: Mutex::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), state.clone());
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                stream.set_nodelay(true).ok();
                let state = shared.clone();
                while connections.try_join_next().is_some() {}
                connections.spawn(async move {
                    let closing = state.closing.lock().clone();
                    let service = service_fn(move |request| state.clone().handle(request));
                    let mut connection =
                        std::pin::pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
                    if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
                        connection.as_mut().graceful_shutdown();
                        connection.await.ok();
                    }
                });
            }
        });
        Self { address, state, _server: AbortOnDropHandle::new(server) }
    }

    pub fn inject(&self, fault: Fault, matcher: impl Fn(&Seen) -> bool + Send + Sync + 'static) -> Injected {
        self.inject_times(usize::MAX, fault, matcher)
    }

    pub fn inject_times(
        &self,
        times: usize,
        fault: Fault,
        matcher: impl Fn(&Seen) -> bool + Send + Sync + 'static,
    ) -> Injected {
        let rule = Arc::new(Rule {
            matcher: Box::new(matcher),
            fault,
            times,
            hits: watch::Sender::new(0),
            lifted: CancellationToken::new(),
        });
        let mut rules = self.state.rules.lock();
        rules.retain(|rule| !rule.lifted.is_cancelled());
        rules.push(rule.clone());
        Injected(rule)
    }

    /// Breaks every open watch.
    pub fn cut_watches(&self) {
        std::mem::take(&mut *self.state.cut.lock()).cancel();
    }

    /// Closes each connection as soon as it carries no request.
    pub fn close_idle_connections(&self) {
        std::mem::take(&mut *self.state.closing.lock()).cancel();
    }

    pub fn seen(&self, picks: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        self.state.seen.lock().iter().filter(|seen| picks(seen)).cloned().collect()
    }

    pub fn count(&self, picks: impl Fn(&Seen) -> bool) -> usize {
        self.seen(picks).len()
    }

    /// Watches that controllers, and not the engine itself, have open.
    pub fn open_watches(&self, resource: &str) -> usize {
        self.count(|seen| seen.watches(resource) && seen.is_open() && !seen.user.is_empty())
    }

    /// Forgets all requests but the open watches.
    pub fn forget(&self) {
        self.state.seen.lock().retain(|seen| seen.is_watch() && seen.is_open());
    }
}

struct Open(Arc<AtomicBool>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.store(false, Ordering::SeqCst);
    }
}

impl State {
    fn rule_for(&self, seen: &Seen, for_events: bool) -> Option<Arc<Rule>> {
        let rules = self.rules.lock();
        let mut candidates = rules.iter().filter(|rule| matches!(rule.fault, Fault::DelayEvents) == for_events);
        let rule = candidates
            .find(|rule| !rule.lifted.is_cancelled() && *rule.hits.borrow() < rule.times && (rule.matcher)(seen))?;
        Some(rule.clone()).inspect(|rule| rule.hits.send_modify(|hits| *hits += 1))
    }

    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await.map_err(|error| error.to_string())?.to_bytes();
        let header =
            |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned();
        let open = Open(Arc::new(AtomicBool::new(true)));
        let seen = Seen {
            method: head.method.to_string(),
            path: head.uri.path().into(),
            query: head.uri.query().unwrap_or_default().into(),
            user: header("impersonate-user"),
            metadata_only: header("accept").contains("PartialObjectMetadata"),
            body: String::from_utf8_lossy(&body).into(),
            at: Instant::now(),
            open: open.0.clone(),
        };
        self.seen.lock().push(seen.clone());
        let (cut, rule) = (self.cut.lock().clone(), self.rule_for(&seen, false));
        let lifted = async || rule.as_ref().unwrap().lifted.cancelled().await;
        let fault = rule.as_ref().map(|rule| rule.fault);
        match fault {
            Some(Fault::Answer(code)) => return answer(code, None),
            Some(Fault::Overloaded(seconds)) => return answer(429, Some(seconds)),
            Some(Fault::Silence) => std::future::pending().await,
            Some(Fault::Hold) => lifted().await,
            _ => {}
        }
        head.headers.remove("host");
        // In a task of its own, so that a write commits even if its sender is killed meanwhile.
        let upstream = self.upstream.clone();
        let forwarded =
            tokio::spawn(async move { upstream.send(Request::from_parts(head, body.to_vec().into())).await });
        let (head, body) =
            forwarded.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?.into_parts();
        match fault {
            Some(Fault::CommitThenAnswer(code)) => return answer(code, None),
            Some(Fault::DropReply) => return Err("the reply was dropped".into()),
            Some(Fault::HoldReply) => lifted().await,
            _ => {}
        }
        let cut = if seen.is_watch() { cut } else { CancellationToken::new() };
        let frames = stream::unfold((body, self, seen, cut, open), |(mut body, state, seen, cut, open)| async move {
            let next = async {
                let frame = body.frame().await;
                if let Some(rule) = seen.is_watch().then(|| state.rule_for(&seen, true)).flatten() {
                    rule.lifted.cancelled().await;
                }
                frame.map(|frame| frame.map_err(|error| error.to_string()))
            };
            let frame = cut.run_until_cancelled(next).await.unwrap_or(Some(Err("the watch was cut".into())))?;
            Some((frame, (body, state, seen, cut, open)))
        });
        Ok(Response::from_parts(head, BodyExt::boxed_unsync(StreamBody::new(frames.fuse()))))
    }
}

fn answer(code: u16, retry_after: Option<u32>) -> Reply {
    let reason = if code == 410 { "Expired" } else { "" };
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": format!("injected {code}")});
    let mut reply = Response::builder().status(code).header("content-type", "application/json");
    if let Some(seconds) = retry_after {
        reply = reply.header("retry-after", seconds);
    }
    Ok(reply.body(Full::from(status.to_string()).map_err(|never| match never {}).boxed_unsync()).unwrap())
}
