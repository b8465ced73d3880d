//! Starts and stops the programs of a control plane.

use std::{
    fs::{self, File},
    io,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Child,
    time::{Duration, Instant},
};

use serde_json::json;
use tempfile::TempDir;

use super::{Error, Tethered, process::janitor};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
const API_SERVER: &str = "kube-apiserver";

pub(super) struct Plane {
    // Dropped in this order: each program before the one that it needs, and the folder last.
    controller_manager: Option<Tethered>,
    api_server: Option<Tethered>,
    etcd: Option<Tethered>,
    folder: TempDir,
    _janitor: Janitor,
    /// The API server's, then etcd's for clients and for peers.
    ports: [u16; 3],
    with_controller_manager: bool,
    programs: Option<PathBuf>,
}

struct Janitor(Child);

impl Drop for Janitor {
    fn drop(&mut self) {
        self.0.wait().ok();
    }
}

impl Plane {
    pub async fn start(controller_manager: bool, programs: Option<&Path>) -> Result<Self, Error> {
        // A port can be taken between our choosing it and the program's binding it.
        let mut attempts = 1..3;
        loop {
            let mut plane = Self::prepare(controller_manager, programs)
                .map_err(|error| Error::new(format!("cannot prepare a control plane: {error}")))?;
            match plane.restart(|_| Ok(())).await {
                Err(error) if error.0.contains("address already in use") && attempts.next().is_some() => {}
                started => return started.map(|()| plane),
            }
        }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    pub fn stop_etcd(&mut self) {
        self.api_server = None;
        self.etcd = None;
    }

    /// Starts the API server anew, and etcd if it is not running. `edit` gets etcd's data folder.
    pub async fn restart(&mut self, edit: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
        // The controller manager may exit, or back off for minutes, when it loses the server.
        (self.controller_manager, self.api_server) = (None, None);
        edit(&self.folder.path().join("etcd")).map_err(Error::new)?;
        let [port, client, peer] = self.ports;
        if self.etcd.is_none() {
            let flags = format!(
                "--data-dir=etcd --listen-client-urls=http://127.0.0.1:{client} --advertise-client-urls=http://127.0.0.1:{client} \
                 --listen-peer-urls=http://127.0.0.1:{peer} --unsafe-no-fsync"
            );
            self.etcd = Some(self.spawn("etcd", &flags)?);
        }
        let flags = format!(
            "--etcd-servers=http://127.0.0.1:{client} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} \
             --endpoint-reconciler-type=none --tls-cert-file=tls.crt --tls-private-key-file=tls.key --cert-dir=. \
             --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key \
             --service-cluster-ip-range=10.0.0.0/16 --disable-admission-plugins=ServiceAccount"
        );
        self.api_server = Some(self.spawn(API_SERVER, &flags)?);
        self.wait_until_ready().await?;
        let flags = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --kube-api-qps=500 --kube-api-burst=500 \
                     --controllers=garbagecollector,namespace,serviceaccount,clusterrole-aggregation";
        self.controller_manager =
            self.with_controller_manager.then(|| self.spawn("kube-controller-manager", flags)).transpose()?;
        Ok(())
    }

    fn prepare(with_controller_manager: bool, programs: Option<&Path>) -> Result<Self, Box<dyn std::error::Error>> {
        let folder = tempfile::Builder::new().prefix("trimtab-testenv-").tempdir()?;
        let janitor = Janitor(janitor(folder.path().as_os_str())?);
        let bind = || TcpListener::bind("127.0.0.1:0");
        let listeners = [bind()?, bind()?, bind()?];
        let port = |position: usize| listeners[position].local_addr().map(|address| address.port());
        let ports = [port(0)?, port(1)?, port(2)?];

        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()])?;
        let (token, accounts) = (crate::uuid(), rcgen::KeyPair::generate()?);
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "testenv",
            "clusters": [{"name": "testenv", "cluster": {
                "server": format!("https://127.0.0.1:{}", ports[0]), "certificate-authority": folder.path().join("tls.crt"),
            }}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "testenv", "context": {"cluster": "testenv", "user": "admin"}}],
        });
        let files = [
            ("tls.crt", serving.cert.pem()),
            ("tls.key", serving.signing_key.serialize_pem()),
            ("accounts.key", accounts.serialize_pem()),
            ("accounts.pub", accounts.public_key_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
            ("kubeconfig", format!("{kubeconfig:#}\n")),
        ];
        files.iter().try_for_each(|(name, content)| fs::write(folder.path().join(name), content))?;
        Ok(Self {
            controller_manager: None,
            api_server: None,
            etcd: None,
            folder,
            _janitor: janitor,
            ports,
            with_controller_manager,
            programs: programs.map(Into::into),
        })
    }

    fn spawn(&self, name: &str, flags: &str) -> Result<Tethered, Error> {
        let grace = timeout_from("KUBEBUILDER_CONTROLPLANE_STOP_TIMEOUT")?.unwrap_or_default();
        let log = File::create(self.log_path(name)).map_err(Error::new)?;
        let mut command =
            Tethered::command(self.programs.as_ref().map_or_else(|| locate(name), |folder| Ok(folder.join(name)))?);
        command.args(flags.split_whitespace()).current_dir(self.folder.path());
        command.stdout(log.try_clone().map_err(Error::new)?).stderr(log);
        Tethered::spawn(&mut command, grace).map_err(|error| Error::new(format!("cannot start {name}: {error}")))
    }

    async fn wait_until_ready(&mut self) -> Result<(), Error> {
        let limit = timeout_from("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT")?.unwrap_or(START_TIMEOUT);
        let mut config = super::load(&self.kubeconfig()).await?;
        config.default_retry = false;
        let (client, began) = (kube::Client::try_from(config).map_err(Error::new)?, Instant::now());
        let answers = async |path: &str| {
            let Ok(request) = http::Request::get(path).body(kube::client::Body::empty()) else { return false };
            matches!(tokio::time::timeout(limit, client.send(request)).await, Ok(Ok(reply)) if reply.status().is_success())
        };
        while !(answers("/readyz").await && answers("/api/v1/namespaces/default").await) {
            let programs = [("etcd", &mut self.etcd), (API_SERVER, &mut self.api_server)];
            let ended = programs.into_iter().find_map(|(name, process)| process.as_mut()?.exit_status().map(|_| name));
            if let Some(name) = ended {
                return Err(Error::new(format!("{name} ended at once. Its log ends:\n{}", self.log_tail(name))));
            }
            if began.elapsed() > limit {
                let tail = self.log_tail(API_SERVER);
                return Err(Error::new(format!(
                    "{API_SERVER} was not ready after {limit:?}; raise KUBEBUILDER_CONTROLPLANE_START_TIMEOUT. Its log ends:\n{tail}"
                )));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    fn log_path(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{name}.log"))
    }

    fn log_tail(&self, name: &str) -> String {
        let log = fs::read_to_string(self.log_path(name)).unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }
}

fn timeout_from(variable: &str) -> Result<Option<Duration>, Error> {
    let parsed = std::env::var(variable).ok().map(|text| crate::units::duration(&text));
    parsed.transpose().map_err(|error| Error::new(format!("{variable}: {error}")))
}

fn locate(name: &str) -> Result<PathBuf, Error> {
    let variable = format!("TEST_ASSET_{}", name.to_uppercase().replace('-', "_"));
    let set = |variable: &str| std::env::var_os(variable).filter(|value| !value.is_empty());
    let candidates: Vec<PathBuf> = match (set(&variable), set("KUBEBUILDER_ASSETS")) {
        (Some(path), _) => vec![path.into()],
        (_, Some(folder)) => vec![Path::new(&folder).join(name)],
        _ => std::env::split_paths(&set("PATH").unwrap_or_default()).map(|folder| folder.join(name)).collect(),
    };
    let found = candidates.iter().find(|path| path.is_file()).and_then(|path| std::path::absolute(path).ok());
    found.ok_or_else(|| {
        Error::new(format!("cannot find {name}; set KUBEBUILDER_ASSETS to its folder, or {variable} to its path"))
    })
}
