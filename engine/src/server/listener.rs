//! Accepts connections, with or without TLS, within limits that keep idle clients from piling up.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore, task::JoinSet};
use tokio_util::either::Either;
use warp::{filters::BoxedFilter, reply::Response};

use super::Certificate;
use crate::{Engine, Stage, StopSignal};

const MAX_CONNECTIONS: usize = 1024;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// For each request's headers. The API server reuses a connection for 90 s, and does not send a
/// request again if we close the connection under it.
const IDLE_PATIENCE: Duration = Duration::from_secs(100);
/// How long requests under way get when the engine stops.
const DRAIN: Duration = Duration::from_secs(10);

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
        let bound = match address.strip_prefix(':').and_then(|port| port.parse().ok()) {
            // The first takes IPv4 too, and fails where there is no IPv6.
            Some(port) => {
                TcpListener::bind(
                    &[(Ipv6Addr::UNSPECIFIED, port).into(), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))][..],
                )
                .await
            }
            None => TcpListener::bind(address).await,
        };
        let socket = bound.map_err(|error| {
            format!("cannot listen on {address:?}: {error}; give --{purpose}-addr a free host:port, or 0 for none")
        })?;
        Ok(Some(Self { purpose, socket }))
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub(super) fn serve(self, engine: &Engine, routes: BoxedFilter<(Response,)>, certificate: Option<Certificate>) {
        engine.add_task(Stage::Server, move |stop| async move {
            tracing::info!(purpose = self.purpose, address = %self.address()?, "listening");
            let mut connections = JoinSet::new();
            tokio::select! {
                () = stop.clone().stopped() => {}
                () = self.accept(routes, certificate, &stop, &mut connections) => {}
            }
            drop(self);
            tokio::time::timeout(DRAIN, connections.join_all()).await.ok();
            Ok(())
        });
    }

    async fn accept(
        &self,
        routes: BoxedFilter<(Response,)>,
        mut certificate: Option<Certificate>,
        stop: &StopSignal,
        connections: &mut JoinSet<Option<()>>,
    ) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let place = places.clone().acquire_owned().await;
            let Ok((stream, _)) = self.socket.accept().await else {
                // Usually there is no file descriptor left, which takes a moment to change.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let (tls, stop) = (certificate.as_mut().map(Certificate::acceptor), stop.clone());
            let service = TowerToHyperService::new(warp::service(routes.clone()));
            connections.spawn(async move {
                let _place = place;
                stream.set_nodelay(true).ok()?;
                let stream = match tls {
                    Some(tls) => {
                        Either::Left(tokio::time::timeout(HANDSHAKE_PATIENCE, tls?.accept(stream)).await.ok()?.ok()?)
                    }
                    None => Either::Right(stream),
                };
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(IDLE_PATIENCE).max_buf_size(64 << 10);
                let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
                tokio::select! {
                    served = &mut connection => return served.ok(),
                    () = stop.stopped() => connection.as_mut().graceful_shutdown(),
                }
                connection.await.ok()
            });
        }
    }
}
