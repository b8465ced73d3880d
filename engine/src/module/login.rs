//! Registry credentials, from a pull secret or from the user's Docker configuration.

use docker_credential::{CredentialRetrievalError, DockerCredential};

use super::Reference;

/// Docker's own registry is named by one host, serves on another, and is logged in to by a URL.
pub(super) const DOCKER_HUB: [&str; 3] = ["docker.io", "registry-1.docker.io", "https://index.docker.io/v1/"];

pub(crate) struct Login(pub(super) DockerCredential);

impl Login {
    /// The entry that fits best, as the kubelet chooses it. Credential helpers that a Secret names are never run.
    pub fn from_pull_secret(config: &[u8], reference: &Reference) -> Result<Self, String> {
        let config: serde_json::Value =
            serde_json::from_slice(config).map_err(|_| "its .dockerconfigjson is not JSON")?;
        let entries = config["auths"].as_object().into_iter().flatten();
        let best =
            entries.filter(|(key, _)| covers(key, reference)).max_by_key(|(key, _)| (!key.contains('*'), key.len()));
        let only = serde_json::json!({"auths": {"it": best.map(|(_, entry)| entry)}}).to_string();
        let found = docker_credential::get_credential_from_reader(only.as_bytes(), "it");
        found.map(Self).map_err(|_| format!("it has no usable login for {}", reference.host))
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

/// A key is a host, perhaps with a scheme, a `*.` or a path.
fn covers(key: &str, reference: &Reference) -> bool {
    let key = key.rsplit("://").next().unwrap_or(key).trim_end_matches('/');
    let (host, path) = key
        .split_once('/')
        .filter(|(_, path)| !["v1", "v2"].contains(path))
        .unwrap_or((key.split('/').next().unwrap_or(key), ""));
    let same_host = match host.strip_prefix("*.") {
        Some(domain) => reference.host.split_once('.').is_some_and(|(_, rest)| rest == domain),
        None => {
            host == reference.host
                || (reference.host == DOCKER_HUB[0] && ["index.docker.io", DOCKER_HUB[1]].contains(&host))
        }
    };
    same_host && (path.is_empty() || format!("{}/", reference.repository).starts_with(&format!("{path}/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_secret_is_matched_as_the_kubelet_does() {
        let user_for = |reference: &str| {
            let keys = [
                "https://index.docker.io/v1/",
                "example.com",
                "example.com/team",
                "*.example.com",
                "http://localhost:5000",
            ];
            let entry = |key: &str| (key.to_owned(), serde_json::json!({"username": key, "password": "p"}));
            let config = serde_json::json!({"auths": keys.into_iter().map(entry).collect::<serde_json::Map<_, _>>(), "credsStore": "never-run"});
            match Login::from_pull_secret(config.to_string().as_bytes(), &reference.parse().unwrap()) {
                Ok(Login(DockerCredential::UsernamePassword(user, _))) => user,
                _ => "none".into(),
            }
        };
        let references = [
            "docker.io/a/b:1",
            "example.com/teams/b:1",
            "example.com/team/b:1",
            "eu.example.com/b:1",
            "localhost:5000/b:1",
            "example.org/b:1",
        ];
        assert_eq!(
            references.map(user_for),
            [
                "https://index.docker.io/v1/",
                "example.com",
                "example.com/team",
                "*.example.com",
                "http://localhost:5000",
                "none"
            ]
        );
    }
}
