//! A web server on loopback that answers as a test says, and remembers what it was asked.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::{TlsAcceptor, rustls};
use tokio_util::{either::Either, task::AbortOnDropHandle};

pub type Asked = Request<Bytes>;
/// None never answers.
pub type Answer = Option<Response<Bytes>>;
type Handler = Box<dyn Fn(&Asked) -> Answer + Send>;

pub fn reply(status: u16, body: impl Into<Bytes>) -> Answer {
    Response::builder().status(status).body(body.into()).ok()
}

pub fn reply_with(status: u16, header: &str, value: &str) -> Answer {
    Response::builder().status(status).header(header, value).body(Bytes::new()).ok()
}

pub struct Web {
    /// Such as `http://127.0.0.1:4000`.
    pub origin: String,
    /// In PEM; empty for plain HTTP.
    pub authority: String,
    state: Arc<Mutex<(Handler, Vec<Asked>)>>,
    _server: AbortOnDropHandle<()>,
}

impl Web {
    pub async fn start(handler: impl Fn(&Asked) -> Answer + Send + 'static) -> Self {
        Self::serve(Box::new(handler), None, String::new()).await
    }

    pub async fn start_tls(handler: impl Fn(&Asked) -> Answer + Send + 'static) -> Self {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
        let config =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::CryptoProvider::get_default().unwrap().clone())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(vec![issued.cert.der().clone()], key.into());
        Self::serve(Box::new(handler), Some(Arc::new(config.unwrap()).into()), issued.cert.pem()).await
    }

    async fn serve(handler: Handler, tls: Option<TlsAcceptor>, authority: String) -> Self {
        let (listener, state) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Mutex::new((handler, Vec::new()))));
        let (origin, shared) = (
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap()),
            state.clone(),
        );
        let service = service_fn(move |request: Request<Incoming>| {
            let state = shared.clone();
            async move {
                let (head, body) = request.into_parts();
                let asked =
                    Request::from_parts(head, body.collect().await.map(|body| body.to_bytes()).unwrap_or_default());
                let answer = state.lock().0(&asked);
                state.lock().1.push(asked);
                match answer {
                    Some(answer) => Ok::<_, Infallible>(answer.map(Full::new)),
                    None => std::future::pending().await,
                }
            }
        });
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, service) = (tls.clone(), service.clone());
                connections.spawn(async move {
                    let stream = match tls {
                        Some(tls) => Either::Left(tls.accept(stream).await.ok()?),
                        None => Either::Right(stream),
                    };
                    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
                });
            }
        });
        Self { origin, authority, state, _server: AbortOnDropHandle::new(server) }
    }

    pub fn host(&self) -> &str {
        self.origin.split_once("//").unwrap().1
    }

    pub fn answer(&self, handler: impl Fn(&Asked) -> Answer + Send + 'static) {
        self.state.lock().0 = Box::new(handler);
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.state.lock().1.clone()
    }
}
