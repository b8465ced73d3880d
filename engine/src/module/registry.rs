//! One repository, by the OCI distribution protocol. The usual client crate follows redirects and
//! token realms wherever they lead, which `--allowed-hosts` forbids.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use docker_credential::DockerCredential;
use http::{Method, StatusCode, header};
use http_auth::ChallengeRef;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response, Url};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_core::text::cut;

use super::{
    Failure, Login, Reference, digest_of,
    login::DOCKER_HUB,
    reference::is_digest,
    remote::{LONG, Remote, SHORT, body, location},
};
use crate::outside::AllowedHosts;

pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const ACCEPTED: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json";
/// Bytes in a manifest, a token or a signature.
pub(super) const SMALL: usize = 4 << 20;

/// An image manifest or an index.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Listing {
    pub layers: Option<Vec<Descriptor>>,
    pub manifests: Option<Vec<Descriptor>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Descriptor {
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub annotations: Value,
}

pub(crate) struct Registry {
    pub reference: Reference,
    remote: Remote,
    base: String,
    login: Option<Login>,
    authorization: Mutex<Option<String>>,
}

impl Registry {
    pub fn new(
        reference: Reference,
        insecure: bool,
        login: Option<Login>,
        hosts: &AllowedHosts,
    ) -> Result<Self, Failure> {
        let host = if reference.host == DOCKER_HUB[0] { DOCKER_HUB[1] } else { &reference.host };
        let base = format!("{}://{host}/v2/{}", if insecure { "http" } else { "https" }, reference.repository);
        Ok(Self { remote: Remote::new(hosts, insecure)?, reference, base, login, authorization: Mutex::default() })
    }

    /// With its digest, which is computed and never taken on trust.
    pub(super) async fn manifest(&self, version: &str) -> Result<(String, Listing), Failure> {
        let bytes = self.get(&format!("manifests/{version}"), &format!("the manifest {version}")).await?;
        let digest = digest_of(&bytes);
        if is_digest(version) && digest != version {
            return Err(Failure::Mismatch(format!("the registry served other bytes for the manifest {version}")));
        }
        Ok((digest, listing(&bytes)?))
    }

    /// Whether the reference still names this manifest. Unlike a GET, this counts against no pull quota.
    pub async fn still_names(&self, digest: &str) -> bool {
        let request = self.request(Method::HEAD, &format!("manifests/{}", self.reference.version()));
        let reply =
            self.send(request.header(header::ACCEPT, ACCEPTED)).await.ok().filter(|reply| reply.status().is_success());
        reply.is_some_and(|reply| reply.headers().get("docker-content-digest").is_some_and(|named| named == digest))
    }

    pub(super) async fn referrers(&self, digest: &str) -> Result<Vec<Descriptor>, Failure> {
        let index = match self.get(&format!("referrers/{digest}"), "the referrers").await {
            Ok(reply) if listing(&reply).is_ok_and(|index| index.manifests.is_some()) => listing(&reply),
            // Registries without that route answer 404, 400, 406 or a web page.
            _ => self.manifest(&digest.replace(':', "-")).await.map(|(_, index)| index),
        };
        match index {
            Err(Failure::NotFound(_)) => Ok(Vec::new()),
            index => Ok(index?.manifests.unwrap_or_default()),
        }
    }

    pub(super) async fn blob(&self, digest: &str, limit: usize) -> Result<Vec<u8>, Failure> {
        let request = self.request(Method::GET, &format!("blobs/{}", checked(digest)?)).timeout(LONG);
        let bytes = body(self.send(request).await?, &format!("the layer {digest}"), limit).await?;
        if digest_of(&bytes) != digest {
            return Err(Failure::Mismatch(format!("the registry served other bytes for the layer {digest}")));
        }
        Ok(bytes)
    }

    pub(super) async fn put_blob(&self, media_type: &str, bytes: Bytes) -> Result<Descriptor, Failure> {
        let (digest, size) = (digest_of(&bytes), bytes.len() as u64);
        // The upload is opened first, since some registries create a repository only for a token that may push.
        let opening = self.request(Method::POST, "blobs/uploads/").header(header::CONTENT_LENGTH, 0);
        let opened = accepted(self.send(opening).await?).await?;
        let mut url =
            location(&opened).ok_or(Failure::Unavailable("the registry named no place to upload to".into()))?;
        url.query_pairs_mut().append_pair("digest", &digest);
        let upload = self.remote.client.put(url).header(header::CONTENT_TYPE, "application/octet-stream");
        accepted(self.send(upload.body(bytes).timeout(LONG)).await?).await?;
        Ok(Descriptor { media_type: media_type.into(), digest, size, annotations: Value::Null })
    }

    /// Returns its digest.
    pub(super) async fn put_manifest(&self, manifest: &Value) -> Result<String, Failure> {
        let (text, path) = (manifest.to_string(), format!("manifests/{}", self.reference.version()));
        let digest = digest_of(text.as_bytes());
        accepted(
            self.send(self.request(Method::PUT, &path).header(header::CONTENT_TYPE, MANIFEST_TYPE).body(text)).await?,
        )
        .await?;
        Ok(digest)
    }

    async fn get(&self, path: &str, what: &str) -> Result<Vec<u8>, Failure> {
        body(self.send(self.request(Method::GET, path).header(header::ACCEPT, ACCEPTED)).await?, what, SMALL).await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.remote.client.request(method, format!("{}/{path}", self.base)).timeout(SHORT)
    }

    fn is_own(&self, url: &Url) -> bool {
        Url::parse(&self.base).is_ok_and(|base| base.origin() == url.origin())
    }

    /// Answers one challenge, and only the registry's own.
    async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let to_registry =
            request.try_clone().and_then(|copy| copy.build().ok()).is_some_and(|copy| self.is_own(copy.url()));
        let authorized = |request: RequestBuilder| match self.authorization.lock().as_ref().filter(|_| to_registry) {
            Some(credentials) => request.header(header::AUTHORIZATION, credentials),
            None => request,
        };
        let again = request.try_clone();
        let mut response = self.remote.send(authorized(request)).await?;
        if let Some(again) =
            again.filter(|_| response.status() == StatusCode::UNAUTHORIZED && self.is_own(response.url()))
        {
            let offered = response.headers().get(header::WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
            let challenges = http_auth::parse_challenges(offered.unwrap_or_default()).unwrap_or_default();
            let credentials = match challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
            {
                Some(challenge) => Some(format!("Bearer {}", self.token(challenge).await?)),
                None => self.basic(),
            };
            *self.authorization.lock() = credentials;
            response = self.remote.send(authorized(again)).await?;
        }
        self.admitted(response)
    }

    fn admitted(&self, response: Response) -> Result<Response, Failure> {
        match (response.status(), &self.login) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, None) => Err(Failure::Unavailable(
                "the registry wants a login; give spec.module.oci.pullSecret, or for a command run `docker login`"
                    .into(),
            )),
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, Some(_)) => Err(Failure::Unavailable(
                "the registry refused the login, or it has no right to this repository".into(),
            )),
            _ => Ok(response),
        }
    }

    fn basic(&self) -> Option<String> {
        let DockerCredential::UsernamePassword(user, password) = &self.login.as_ref()?.0 else { return None };
        Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    async fn token(&self, challenge: &ChallengeRef<'_>) -> Result<String, Failure> {
        let parameter = |name: &str| {
            challenge
                .params
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let realm = realm.ok_or(Failure::Unavailable("the registry named no token service".into()))?;
        let scopes = parameter("scope").unwrap_or_else(|| format!("repository:{}:pull", self.reference.repository));
        let mut url = realm.clone();
        url.query_pairs_mut()
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .extend_pairs(scopes.split(' ').map(|scope| ("scope", scope)));
        let client = &self.remote.client;
        let request = match (&self.login, self.basic()) {
            (Some(Login(DockerCredential::IdentityToken(token))), _) => {
                let grant = [("grant_type", "refresh_token"), ("client_id", "trimtab"), ("refresh_token", token)];
                url.query_pairs_mut().extend_pairs(grant);
                let form = url.query().unwrap_or_default().to_owned();
                client.post(realm).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
            }
            (_, Some(basic)) => client.get(url).header(header::AUTHORIZATION, basic),
            _ => client.get(url),
        };
        let reply = body(self.admitted(self.remote.send(request.timeout(SHORT)).await?)?, "a token", SMALL).await;
        // A token service's 404 says nothing about the artifact.
        let reply = reply.map_err(|failure| Failure::Unavailable(failure.to_string()))?;
        let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        let token = reply["token"].as_str().or(reply["access_token"].as_str());
        token.map(Into::into).ok_or(Failure::Unavailable("the token service gave no token".into()))
    }
}

pub(super) fn checked(digest: &str) -> Result<&str, Failure> {
    is_digest(digest)
        .then_some(digest)
        .ok_or_else(|| Failure::Invalid(format!("{:?} is no SHA-256 digest", cut(digest, 100))))
}

fn listing(bytes: &[u8]) -> Result<Listing, Failure> {
    serde_json::from_slice(bytes).map_err(|_| Failure::Unavailable("the registry's reply is no OCI manifest".into()))
}

async fn accepted(response: Response) -> Result<Response, Failure> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let said: Value = serde_json::from_slice(&crate::outside::read_body(response, SMALL).await.unwrap_or_default())
        .unwrap_or_default();
    let cause = said["errors"][0]["message"].as_str().unwrap_or("it gave no reason");
    Err(Failure::Unavailable(format!("the registry answered the upload with {status}: {}", cut(cause, 500))))
}
