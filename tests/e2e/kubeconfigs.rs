//! Ways of reaching a cluster that kubectl users have in their kubeconfigs.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use trimtab_tests::{engine, program, world::kubeconfig};

use crate::prelude::*;

/// Speaks SOCKS5, and leads to `server` whatever IPv4 address is asked for.
async fn tunnel(listener: TcpListener, server: SocketAddr) {
    while let Ok((mut client, _)) = listener.accept().await {
        tokio::spawn(async move {
            let (mut greeting, mut request) = ([0; 3], [0; 10]);
            client.read_exact(&mut greeting).await?;
            client.write_all(&[5, 0]).await?;
            client.read_exact(&mut request).await?;
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
            copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
        });
    }
}

#[tokio::test]
async fn a_socks_proxy_and_an_oidc_login_reach_the_cluster() {
    let (world, socks) = (World::probing(json!({})).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    // A ServiceAccount's token has the form of an ID token, and the server takes it.
    let user = json!({"auth-provider": {"name": "oidc", "config": {"id-token": world.api.token("main").await}}});
    // The tests exempt 127.0.0.1 from every proxy.
    let mut config = kubeconfig("http://127.0.0.2:1", user);
    config["clusters"][0]["cluster"]["proxy-url"] = format!("socks5://{}", socks.local_addr().unwrap()).into();
    tokio::spawn(tunnel(socks, world.proxy.address));

    let path = world.file("tunnelled", &config.to_string());
    let answered =
        engine::run(&program("trimtab"), path.as_ref(), &["rollback", "main", "-n", world.namespace()], "").await;
    answered.fails_with("it has run no other module than probe");
}
