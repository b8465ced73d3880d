//! Registry credentials, from a pull secret or from the user's Docker configuration.

use docker_credential::{CredentialRetrievalError, DockerCredential};

/// Docker's own registry is named by one host, serves on another, and is logged in to by a URL.
pub(super) const DOCKER_HUB: [&str; 3] = ["docker.io", "registry-1.docker.io", "https://index.docker.io/v1/"];

pub(crate) struct Login(pub(super) DockerCredential);

impl Login {
    /// Credential helpers that a Secret names are never run.
    pub fn from_pull_secret(config: &[u8], host: &str) -> Result<Self, String> {
        let config: serde_json::Value =
            serde_json::from_slice(config).map_err(|_| "its .dockerconfigjson is not JSON")?;
        let logins_only = serde_json::json!({"auths": config["auths"]}).to_string();
        let found = docker_credential::get_credential_from_reader(logins_only.as_bytes(), server(host));
        found.map(Self).map_err(|_| format!("it has no usable login for {host}"))
    }

    /// None if the user has not logged in there.
    pub fn of_user(host: &str) -> Result<Option<Self>, String> {
        use CredentialRetrievalError::{ConfigNotFound, ConfigReadError, HelperFailure, NoCredentialConfigured};
        match docker_credential::get_credential(server(host)) {
            Ok(credential) => Ok(Some(Self(credential))),
            Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured | HelperFailure { .. }) => Ok(None),
            Err(error) => Err(format!("cannot read your Docker credentials for {host}: {error}")),
        }
    }
}

fn server(host: &str) -> &str {
    if host == DOCKER_HUB[0] { DOCKER_HUB[2] } else { host }
}
