//! The hosts that modules may be fetched from, and may call.

use std::str::FromStr;

use reqwest::Url;
use trimtab_core::text::cut;

/// `host`, `host:port`, `*.domain` or `*`, with commas between. The default allows nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct AllowedHosts(Vec<Pattern>);

#[derive(Clone, Debug)]
struct Pattern {
    /// As a parsed URL has it. With `wild`, the end of a name, from a dot on.
    host: String,
    wild: bool,
    port: Option<u16>,
}

impl AllowedHosts {
    pub fn any() -> Self {
        Self(vec![Pattern { host: String::new(), wild: true, port: None }])
    }

    pub fn check(&self, url: &Url) -> Result<(), String> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(format!("{}: is neither http: nor https:", cut(url.scheme(), 20)));
        }
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
        let fits = |pattern: &Pattern| {
            let named = if pattern.wild { host.ends_with(&pattern.host) } else { host == pattern.host };
            named && (pattern.port.is_none() || pattern.port == port)
        };
        if self.0.iter().any(fits) {
            return Ok(());
        }
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        Err(format!("the host {}{port} is not in --allowed-hosts", cut(host, 300)))
    }
}

impl FromStr for AllowedHosts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let read = |entry: &str| {
            pattern(entry).ok_or_else(|| format!("{entry:?} is no host; write host, host:port, *.domain or *"))
        };
        entries.map(read).collect::<Result<_, _>>().map(Self)
    }
}

fn pattern(entry: &str) -> Option<Pattern> {
    if entry == "*" {
        return AllowedHosts::any().0.pop();
    }
    let (name, port) = match entry.rsplit_once(':').filter(|_| !entry.ends_with(']')) {
        Some((name, port)) => (name, Some(port.parse().ok()?)),
        None => (entry, None),
    };
    let (name, wild) = name.strip_prefix("*.").map_or((name, false), |domain| (domain, true));
    if name.contains(['/', '@', '?', '#', '*', '\\']) {
        return None;
    }
    let url = Url::parse(&format!("http://{name}:1")).ok()?;
    let host = if wild { format!(".{}", url.domain()?) } else { url.host_str()?.into() };
    Some(Pattern { host, wild, port })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn allows(list: &str, url: &str) -> bool {
        list.parse::<AllowedHosts>().unwrap().check(&url.parse().unwrap()).is_ok()
    }

    #[test]
    fn a_host_is_allowed_by_its_name_port_or_domain_and_by_no_lookalike() {
        let list = " A.example , b.example:443,*.c.example,[::1]:80,";
        for url in ["http://a.example:81/x", "https://B.example", "http://x.y.c.example", "http://[::1]"] {
            assert!(allows(list, url), "{url}");
        }
        let refused =
            ["http://b.example", "http://c.example", "http://xc.example", "http://a.example.org", "ftp://a.example"];
        for url in
            refused.iter().chain(&["http://a.example@d.example", "http://d.example/a.example", "http://[::1]:81"])
        {
            assert!(!allows(list, url), "{url}");
        }
        assert!(allows("*", "http://any.example") && !allows("", "http://any.example"));
    }

    #[test]
    fn an_entry_that_is_no_host_is_refused() {
        for bad in ["https://a.example", "a.example/path", "a*.example", "a:b", "*.", "*.10.0.0.1", "a:1:2"] {
            assert!(bad.parse::<AllowedHosts>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn no_list_without_a_star_allows_a_host_that_it_does_not_name(list in "[a-c.:,0-9\\[\\]@/ ]{0,24}") {
            let url = "http://z.example".parse().unwrap();
            prop_assert!(!list.parse::<AllowedHosts>().is_ok_and(|hosts| hosts.check(&url).is_ok()));
        }
    }
}
