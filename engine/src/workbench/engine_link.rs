//! Reaches the debug port of the leading engines: at a URL, or through the API server's port-forward.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, ensure};
use http::{Method, Uri};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{Api, api::ListParams, config::AuthInfo};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use trimtab_core::{HostError, Kind};

use super::Session;
use crate::{
    cluster::{Request, Resource, with_causes},
    server::debug::{AUDIENCE, Question},
    supervisor::api::WasmController,
};

/// Where `--debug-addr` listens by default.
const DEBUG_PORT: u16 = 9441;
/// The shortest that the API server grants.
const TOKEN_SECONDS: u32 = 600;

pub(crate) struct EngineLink<'a> {
    session: &'a Session,
    /// One for each shard.
    urls: Vec<Uri>,
    _tunnels: Vec<AbortOnDropHandle<()>>,
}

/// The caller's token goes there, so it must not cross a network in the clear.
pub(crate) fn engine_url(text: &str) -> Result<Uri> {
    let url: Uri =
        text.parse().ok().filter(|url: &Uri| url.scheme().is_some()).context("write it like http://127.0.0.1:9441")?;
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    ensure!(
        url.scheme_str() == Some("https") || is_local,
        "your token would be sent in the clear; use https://, or a loopback address"
    );
    Ok(url)
}

/// Each connection to the returned address is forwarded to the Pod's debug port.
async fn tunnel(pods: Api<Pod>, pod: String) -> Result<(Uri, AbortOnDropHandle<()>)> {
    let denied =
        || format!("cannot forward a port to the Pod {pod}; that needs the Role trimtab-debug, or --engine URL");
    let mut first = Some(pods.portforward(&pod, &[DEBUG_PORT]).await.with_context(denied)?);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?).parse()?;
    let accepting = tokio::spawn(async move {
        while let Ok((mut local, _)) = listener.accept().await {
            let (opened, pods, pod) = (first.take(), pods.clone(), pod.clone());
            tokio::spawn(async move {
                let mut forwarder = match opened {
                    Some(forwarder) => forwarder,
                    None => pods.portforward(&pod, &[DEBUG_PORT]).await.ok()?,
                };
                tokio::io::copy_bidirectional(&mut local, &mut forwarder.take_stream(DEBUG_PORT)?).await.ok()
            });
        }
    });
    Ok((url, AbortOnDropHandle::new(accepting)))
}

impl<'a> EngineLink<'a> {
    /// Without a URL, the leaders are the holders of the Leases in `namespace`.
    pub async fn open(session: &'a Session, url: Option<Uri>, namespace: &str) -> Result<Self> {
        if let Some(url) = url {
            return Ok(Self { session, urls: vec![url], _tunnels: Vec::new() });
        }
        let client = session.user.api.client.clone();
        let leases = Api::<Lease>::namespaced(client.clone(), namespace).list(&ListParams::default()).await;
        let leases = leases.with_context(|| {
            format!("cannot look for the engine in {namespace}; that needs the Role trimtab-debug, or --engine URL")
        })?;
        let (mut urls, mut tunnels) = (Vec::new(), Vec::new());
        for lease in leases
            .into_iter()
            .filter(|lease| lease.metadata.name.as_ref().is_some_and(|name| name.starts_with("trimtab")))
        {
            let Some(spec) = lease.spec else { continue };
            // The Lease of a shard that was removed stays behind.
            let is_recent =
                spec.renew_time.is_some_and(|time| jiff::Timestamp::now().duration_since(time.0).as_mins() < 5);
            if let Some((pod, _)) =
                spec.holder_identity.as_deref().and_then(|holder| holder.split_once('_')).filter(|_| is_recent)
            {
                let (url, tunnel) = tunnel(Api::namespaced(client.clone(), namespace), pod.into()).await?;
                urls.push(url);
                tunnels.push(tunnel);
            }
        }
        ensure!(
            !urls.is_empty(),
            "no engine holds a Lease in {namespace}; name its namespace with --engine-namespace, or for one outside the cluster give --engine http://127.0.0.1:{DEBUG_PORT}"
        );
        Ok(Self { session, urls, _tunnels: tunnels })
    }

    /// The answers of all the engines. A caller without a token asks as each of the `controllers`' accounts.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        question: &Question,
        controllers: &[&WasmController],
    ) -> Result<Vec<T>> {
        let mut answers = Vec::new();
        for url in &self.urls {
            match self.post(url, self.session.config.auth_info.clone(), path, question).await? {
                Err(refusal) if refusal.code == 401 => {
                    for account in self.accounts(controllers).await? {
                        answers.extend(self.post(url, account, path, question).await??);
                    }
                }
                answered => answers.extend(answered?),
            }
        }
        Ok(answers)
    }

    /// Their tokens are good for the engine alone, and not for the API server.
    async fn accounts(&self, controllers: &[&WasmController]) -> Result<Vec<AuthInfo>> {
        let resource = Resource::new(Kind::new("v1", "ServiceAccount"), "serviceaccounts", true);
        let names = controllers.iter().map(|it| (it.metadata.namespace.as_deref(), it.spec.service_account()));
        let mut accounts = Vec::new();
        for (namespace, name) in names.collect::<std::collections::BTreeSet<_>>() {
            let spec = json!({"audiences": [AUDIENCE], "expirationSeconds": TOKEN_SECONDS});
            let request = Request::to(Method::POST, &resource, namespace, name).segment("token");
            let reply = self.session.user.json(request.body(&json!({"spec": spec}))).await;
            let reply = reply.with_context(|| {
                format!("your kubeconfig has no token, and you may not get one for the ServiceAccount {name}")
            })?;
            accounts.push(AuthInfo { token: reply["status"]["token"].as_str().map(Into::into), ..AuthInfo::default() });
        }
        Ok(accounts)
    }

    async fn post<T: DeserializeOwned>(
        &self,
        url: &Uri,
        auth_info: AuthInfo,
        path: &str,
        question: &Question,
    ) -> Result<Result<Vec<T>, HostError>> {
        let mut config = kube::Config::new(url.clone());
        (config.auth_info, config.default_retry) = (auth_info, false);
        let request = http::Request::post(path)
            .header("content-type", "application/json")
            .body(serde_json::to_vec(question)?.into())?;
        let reply = kube::Client::try_from(config)?.send(request).await;
        let reply = reply
            .map_err(|error| anyhow!("cannot reach the engine: {}; check its --debug-addr", with_causes(&error)))?;
        let (status, body) = (reply.status(), reply.into_body().collect_bytes().await?);
        let foreign = || format!("{url} answered with {status}, and not as an engine's --debug-addr does");
        match status.is_success() {
            true => serde_json::from_slice(&body).map(Ok).with_context(foreign),
            false => serde_json::from_slice(&body).map(Err).ok().with_context(foreign),
        }
    }
}
