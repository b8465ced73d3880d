//! The name of an artifact in a registry.

use std::{fmt, str::FromStr};

use trimtab_core::text::cut;

/// `host/repository:tag`, `host/repository@sha256:...`, or both. The digest decides if there is one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reference {
    pub host: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
}

impl Reference {
    pub const SCHEME: &str = "oci://";

    pub fn version(&self) -> &str {
        self.digest.as_deref().or(self.tag.as_deref()).unwrap_or("latest")
    }

    pub fn pinned(&self, digest: &str) -> Self {
        Self { digest: Some(digest.into()), ..self.clone() }
    }
}

pub(super) fn is_digest(text: &str) -> bool {
    let is_hex = |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.strip_prefix("sha256:").is_some_and(is_hex)
}

fn made_of(text: &str, allowed: impl Fn(char) -> bool, also: &str) -> bool {
    text.starts_with(&allowed) && text.chars().all(|c| allowed(c) || also.contains(c))
}

fn read(text: &str) -> Option<Reference> {
    let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
    let (host, path) = name.split_once('/')?;
    let (repository, tag) = path.split_once(':').map_or((path, None), |(repository, tag)| (repository, Some(tag)));
    let lower = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = text.len() <= 512
        && (host.contains(['.', ':']) || host == "localhost")
        && made_of(host, |c| c.is_ascii_alphanumeric() || c == '[', ".-:]")
        && reqwest::Url::parse(&format!("https://{host}")).is_ok()
        && repository.split('/').all(|part| made_of(part, lower, "._-"))
        && tag.is_none_or(|tag| tag.len() <= 128 && made_of(tag, |c| c.is_ascii_alphanumeric() || c == '_', ".-"))
        && digest.is_none_or(is_digest);
    let (tag, digest) = (tag.map(Into::into), digest.map(Into::into));
    valid.then(|| Reference { host: host.into(), repository: repository.into(), tag, digest })
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        read(text.trim().trim_start_matches(Self::SCHEME)).ok_or_else(|| {
            format!(
                "{:?} is no reference; write it like registry.example.com/team/note:1.2, with a host and a lower-case path",
                cut(text, 200)
            )
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_digest_decides_over_the_tag_and_the_default_is_latest() {
        let digest = format!("sha256:{}", "a".repeat(64));
        let both: Reference = format!("oci://localhost:5000/a/b:1.2@{digest}").parse().unwrap();
        assert_eq!((both.host.as_str(), both.repository.as_str(), both.version()), ("localhost:5000", "a/b", &*digest));
        assert_eq!("r.example/a".parse::<Reference>().unwrap().version(), "latest");
        for bad in ["note", "team/note", "r.example/Note", "r.example/../a", "r.example/a:b?c", "r.example/a@sha256:1"]
        {
            assert!(bad.parse::<Reference>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn what_is_accepted_prints_as_it_was_and_stays_inside_its_path(text in "r\\.x[a:1@]?/[a-b./:%?#_-]{0,8}") {
            if let Ok(reference) = text.parse::<Reference>() {
                prop_assert_eq!(reference.to_string(), text);
                let path = format!("/v2/{}/manifests/{}", reference.repository, reference.version());
                let url = reqwest::Url::parse(&format!("https://{}{path}", reference.host)).unwrap();
                prop_assert_eq!(url.path(), path);
            }
        }
    }
}
