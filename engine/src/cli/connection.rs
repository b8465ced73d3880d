//! The flags that choose a cluster.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig};

#[derive(Args)]
pub(super) struct Connection {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the Pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in the kubeconfig
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    pub fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub async fn config(&self) -> Result<kube::Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                async { kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await }
                    .await
                    .map_err(Into::into)
            }
            (None, Some(_)) => kube::Config::from_kubeconfig(&options).await.map_err(Into::into),
            (None, None) => kube::Config::infer().await.map_err(anyhow::Error::from),
        };
        config.context("cannot find a cluster; check --kubeconfig and --context, or set KUBECONFIG")
    }
}
