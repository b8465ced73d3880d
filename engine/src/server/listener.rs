//! Accepts connections, with or without TLS, within limits that keep idle clients from piling up.

use std::{sync::Arc, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore, task::JoinSet};
use tokio_util::either::Either;
use warp::{filters::BoxedFilter, reply::Response};

use super::Certificate;
use crate::{Engine, Stage};

const MAX_CONNECTIONS: usize = 256;
/// For a TLS handshake, and for each request's headers.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Listener {
    purpose: &'static str,
    socket: TcpListener,
}

impl Listener {
    /// `:8080` is every interface, and `0` is no listener.
    pub async fn bind(purpose: &'static str, address: &str) -> Result<Option<Self>, String> {
        if address == "0" {
            return Ok(None);
        }
        let full = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.into() };
        let bound = TcpListener::bind(full).await;
        let socket = bound.map_err(|error| {
            format!("cannot listen on {address:?}: {error}; give --{purpose}-addr a free host:port, or 0 for none")
        })?;
        Ok(Some(Self { purpose, socket }))
    }

    pub(super) fn serve(self, engine: &Engine, routes: BoxedFilter<(Response,)>, certificate: Option<Certificate>) {
        engine.add_task(Stage::Server, move |stop| async move {
            tracing::info!(purpose = self.purpose, address = %self.socket.local_addr()?, "listening");
            tokio::select! {
                () = stop.stopped() => Ok(()),
                () = self.accept(routes, certificate) => Ok(()),
            }
        });
    }

    async fn accept(&self, routes: BoxedFilter<(Response,)>, mut certificate: Option<Certificate>) {
        let (places, mut connections) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), JoinSet::new());
        loop {
            let place = places.clone().acquire_owned().await;
            let Ok((stream, _)) = self.socket.accept().await else {
                // Usually there is no file descriptor left, which takes a moment to change.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let (tls, service) = (
                certificate.as_mut().map(Certificate::acceptor),
                TowerToHyperService::new(warp::service(routes.clone())),
            );
            connections.spawn(async move {
                let _place = place;
                let stream = match tls {
                    Some(tls) => {
                        Either::Left(tokio::time::timeout(CLIENT_PATIENCE, tls.accept(stream)).await.ok()?.ok()?)
                    }
                    None => Either::Right(stream),
                };
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(CLIENT_PATIENCE).max_buf_size(64 << 10);
                http.serve_connection(TokioIo::new(stream), service).await.ok()
            });
        }
    }
}
