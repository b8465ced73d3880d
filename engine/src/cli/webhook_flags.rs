//! The flags that say how an engine serves webhooks.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use clap::Args;
use reqwest::Url;

use crate::{
    Engine,
    controller::Scope,
    server::{Issuer, Listener, serve_webhooks},
    supervisor::webhooks::{Address, Webhooks},
    units::positive_duration,
};

/// Certificates count in seconds, and a successor needs a sixth of this to spread.
const SHORTEST_VALIDITY: Duration = Duration::from_secs(30);

#[derive(Args)]
#[command(next_help_heading = "Webhooks")]
pub(super) struct WebhookFlags {
    /// Where to serve modules' webhooks, over TLS; 0 is nowhere
    #[arg(long, value_name = "ADDRESS", default_value = "0")]
    webhook_addr: String,
    /// The Service in the engine's namespace whose port 443 leads there, and the name of the certificate's Secret
    #[arg(long, value_name = "NAME", default_value = "trimtab-webhook", requires = "webhook_addr")]
    webhook_service: String,
    /// The URL that leads there, for an engine outside the cluster; it is registered instead of the Service
    #[arg(long, value_name = "URL", value_parser = https_url)]
    webhook_url: Option<Url>,
    /// A folder with tls.crt, tls.key and ca.crt [default: the engine issues and rotates a certificate]
    #[arg(long, value_name = "DIR")]
    webhook_cert_dir: Option<PathBuf>,
    /// How long each certificate that the engine issues lasts
    #[arg(long, value_name = "DURATION", default_value = "2160h", value_parser = positive_duration, requires = "webhook_addr")]
    webhook_cert_validity: Duration,
}

pub(super) fn https_url(text: &str) -> Result<Url, &'static str> {
    let plain = |url: &Url| {
        url.scheme() == "https" && url.query().is_none() && url.fragment().is_none() && url.username().is_empty()
    };
    Url::parse(text).ok().filter(plain).ok_or("write it like https://engine.example.com:9443")
}

impl WebhookFlags {
    pub async fn serve(&self, engine: &Engine, home: &str, shard: &Scope) -> Result<Option<Arc<Webhooks>>> {
        let Some(listener) = Listener::bind("webhook", &self.webhook_addr).await.map_err(anyhow::Error::msg)? else {
            ensure!(
                self.webhook_url.is_none() && self.webhook_cert_dir.is_none(),
                "--webhook-url and --webhook-cert-dir need --webhook-addr"
            );
            return Ok(None);
        };
        ensure!(self.webhook_cert_validity >= SHORTEST_VALIDITY, "--webhook-cert-validity must be at least 30s");
        ensure!(
            trimtab_core::check_namespace(&self.webhook_service).is_ok(),
            "--webhook-service must be the name of a Service"
        );
        let service = || Address::Service { namespace: home.into(), name: self.webhook_service.clone() };
        let webhooks = Webhooks::new(self.webhook_url.clone().map_or_else(service, Address::Url), home);
        let issuer = Issuer {
            secret: self.webhook_service.clone(),
            validity: self.webhook_cert_validity,
            mounted: self.webhook_cert_dir.clone(),
        };
        serve_webhooks(engine, listener, &webhooks, issuer, shard).map_err(anyhow::Error::msg)?;
        Ok(Some(webhooks))
    }
}
