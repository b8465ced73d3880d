//! No kubelet runs here, so a stand-in in front of the API server plays its part in a port-forward.

use std::convert::Infallible;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::derive_accept_key, protocol::Role},
};

use crate::prelude::*;

/// Each message begins with its channel: 0 for data and 1 for errors. The first on each names the port.
async fn relay(upgrade: OnUpgrade, debug_address: String) -> Option<()> {
    let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await.ok()?), Role::Server, None).await;
    for channel in [0, 1] {
        socket.send(Message::binary([&[channel][..], &9441_u16.to_le_bytes()].concat())).await.ok()?;
    }
    let (mut engine, mut buffer) = (TcpStream::connect(debug_address).await.ok()?, [0; 4096]);
    loop {
        tokio::select! {
            message = socket.next() => engine.write_all(message?.ok()?.into_data().get(1..)?).await.ok()?,
            read = engine.read(&mut buffer[1..]) => {
                let length = read.ok().filter(|length| *length > 0)?;
                socket.send(Message::binary(buffer[..=length].to_vec())).await.ok()?;
            }
        }
    }
}

/// It lets in a caller with no token, as the API server does one with a client certificate.
async fn answer(
    mut request: Request<Incoming>,
    admin: kube::Client,
    debug_address: String,
) -> Result<Response<Full<Bytes>>, Infallible> {
    if request.uri().path().ends_with("/pods/leader-pod/portforward") {
        let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
        tokio::spawn(relay(hyper::upgrade::on(&mut request), debug_address));
        let switching = Response::builder().status(101).header("connection", "upgrade").header("upgrade", "websocket");
        let agreed =
            switching.header("sec-websocket-accept", accept).header("sec-websocket-protocol", "v4.channel.k8s.io");
        return Ok(agreed.body(Full::default()).unwrap());
    }
    let (head, body) = request.into_parts();
    let (head, body) = admin
        .send(Request::from_parts(head, body.collect().await.unwrap().to_bytes().into()))
        .await
        .unwrap()
        .into_parts();
    Ok(Response::from_parts(head, body.collect_bytes().await.unwrap().into()))
}

#[tokio::test]
async fn a_caller_with_no_token_reaches_the_leader_through_a_port_forward() {
    let world = World::with(&["--enable-leader-election", "--leader-election-identity=leader-pod_1"]).await;
    world.start_probe("main", json!({}), json!({})).await;
    world.script("one", json!([])).await;

    let (listener, debug_address) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), world.engine.address("debug").await);
    let (server, admin) =
        (format!("http://{}", listener.local_addr().unwrap()), kube::Client::try_from(world.config.clone()).unwrap());
    tokio::spawn(async move {
        let service = service_fn(move |request| answer(request, admin.clone(), debug_address.clone()));
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()).with_upgrades());
        }
    });
    let kubeconfig = world.file("no-token", &trimtab_tests::world::kubeconfig(&server, json!({})).to_string());
    let ask = async |command: &[&str], engine_namespace: &str| {
        world
            .trimtab(
                &[
                    command,
                    &["--kubeconfig", &kubeconfig, "-n", world.namespace(), "--engine-namespace", engine_namespace],
                ]
                .concat(),
            )
            .await
    };
    assert_says(&ask(&["status"], world.namespace()).await.ok(), "1 done");
    assert_says(&ask(&["explain", "probe/one"], world.namespace()).await.ok(), "done (Succeeded)");
    ask(&["status"], "default").await.fails_with("no engine holds a Lease in default");
}
