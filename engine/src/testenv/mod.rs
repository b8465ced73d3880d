//! A throwaway control plane on loopback: the real etcd and kube-apiserver, and
//! kube-controller-manager on request. It has no kubelet, so Pods never start.
//!
//! It honours envtest's variables:
//!
//! | variable | meaning |
//! | --- | --- |
//! | `TEST_ASSET_ETCD`, `TEST_ASSET_KUBE_APISERVER`, `TEST_ASSET_KUBE_CONTROLLER_MANAGER` | one program's path |
//! | `KUBEBUILDER_ASSETS` | the folder that holds the programs; without it, `PATH` is searched |
//! | `KUBEBUILDER_CONTROLPLANE_START_TIMEOUT` | how long a start may take, 60s by default |
//! | `KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT` | how long a program gets to stop politely; none by default |
//! | `USE_EXISTING_CLUSTER` | `true` uses the current kubeconfig and starts nothing |
//!
//! ```no_run
//! # async fn example() -> Result<(), trimtab::testenv::Error> {
//! let cluster = trimtab::testenv::TestEnv::builder().crds("config/crds").start().await?;
//! let client = cluster.client();
//! # Ok(()) }
//! ```

mod crds;
mod plane;
mod process;

use std::path::{Path, PathBuf};

use kube::config::{KubeConfigOptions, Kubeconfig};
use plane::Plane;
#[doc(hidden)]
pub use process::Tethered;

/// Why a control plane could not be started.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

/// Chooses what a [`TestEnv`] starts with.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    controller_manager: bool,
    always_local: bool,
    programs: Option<PathBuf>,
    crds: Vec<PathBuf>,
}

impl Builder {
    /// Also starts kube-controller-manager, without which owned objects are not collected and
    /// namespaces never finish deleting.
    pub fn controller_manager(mut self) -> Self {
        self.controller_manager = true;
        self
    }

    /// Installs the CRDs in a YAML or JSON file, or in a folder of them, and waits until they are served.
    pub fn crds(mut self, path: impl Into<PathBuf>) -> Self {
        self.crds.push(path.into());
        self
    }

    /// Ignores `USE_EXISTING_CLUSTER`, for tests that must never reach a real cluster.
    pub fn always_local(mut self) -> Self {
        self.always_local = true;
        self
    }

    pub(crate) fn programs(self, folder: PathBuf) -> Self {
        Self { programs: Some(folder), ..self }
    }

    /// Returns when the API server is ready.
    pub async fn start(self) -> Result<TestEnv, Error> {
        crate::install_crypto();
        let existing = !self.always_local
            && std::env::var("USE_EXISTING_CLUSTER").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
        let plane =
            if existing { None } else { Some(Plane::start(self.controller_manager, self.programs.as_deref()).await?) };
        let config = match &plane {
            Some(plane) => load(&plane.kubeconfig()).await?,
            None => kube::Config::infer().await.map_err(Error::new)?,
        };
        let cluster = TestEnv { plane, config };
        for path in &self.crds {
            crds::install(&cluster.client()?, path).await?;
        }
        Ok(cluster)
    }
}

/// A running control plane. It ends when this is dropped, or when the process ends in any way.
pub struct TestEnv {
    plane: Option<Plane>,
    config: kube::Config,
}

impl TestEnv {
    /// The defaults: etcd and kube-apiserver, with no CRDs.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// An administrator's connection settings.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// An administrator's client.
    pub fn client(&self) -> Result<kube::Client, Error> {
        self.config().try_into().map_err(Error::new)
    }

    /// An administrator's kubeconfig file; none for an existing cluster.
    pub fn kubeconfig(&self) -> Option<PathBuf> {
        self.plane.as_ref().map(Plane::kubeconfig)
    }

    /// Kills the API server and starts it again, with its data.
    pub async fn restart_api_server(&mut self) -> Result<(), Error> {
        self.local()?.restart(|_| Ok(())).await
    }

    /// Stops etcd too, and lets `edit` copy or replace its data folder before both start again.
    #[doc(hidden)]
    pub async fn restart_etcd(&mut self, edit: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<(), Error> {
        let plane = self.local()?;
        plane.stop_etcd();
        plane.restart(edit).await
    }

    fn local(&mut self) -> Result<&mut Plane, Error> {
        self.plane
            .as_mut()
            .ok_or_else(|| Error::new("an existing cluster cannot be restarted; unset USE_EXISTING_CLUSTER"))
    }
}

async fn load(path: &Path) -> Result<kube::Config, Error> {
    let file = Kubeconfig::read_from(path).map_err(Error::new)?;
    let mut config =
        kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(Error::new)?;
    // It is on loopback, whatever HTTPS_PROXY says.
    config.proxy_url = None;
    Ok(config)
}
