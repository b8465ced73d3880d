//! A serving certificate: from a folder, self-signed or issued by the engine, and taken anew when it changes.

use std::{
    error::Error,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::TlsAcceptor;

/// The certificate chain and the key, in PEM.
pub(super) type Pair = (Vec<u8>, Vec<u8>);

pub(crate) struct Certificate {
    latest: Box<dyn Fn() -> Option<Pair> + Send + Sync>,
    in_use: Option<(Pair, TlsAcceptor)>,
}

impl Certificate {
    /// Without a folder, it is self-signed for localhost.
    pub fn open(folder: Option<&Path>) -> Result<Self, String> {
        let load = || {
            let (pair, folder) = (folder.map_or_else(self_signed, read)?, folder.map(PathBuf::from));
            Ok(Self {
                latest: Box::new(move || read(folder.as_ref()?).ok()),
                in_use: Some((pair.clone(), acceptor(&pair)?)),
            })
        };
        load().map_err(|error: Box<dyn Error>| {
            format!("cannot use tls.crt and tls.key in {}: {error}", folder.unwrap_or(Path::new("memory")).display())
        })
    }

    pub(super) fn issued(pair: tokio::sync::watch::Receiver<Option<Pair>>) -> Self {
        Self { latest: Box::new(move || pair.borrow().clone()), in_use: None }
    }

    /// None until there is a certificate. A pair that is half written or does not match leaves the
    /// last good one in use.
    pub(super) fn acceptor(&mut self) -> Option<TlsAcceptor> {
        let changed = (self.latest)().filter(|pair| self.in_use.as_ref().is_none_or(|(used, _)| used != pair));
        self.in_use = changed.and_then(|pair| Some((pair.clone(), acceptor(&pair).ok()?))).or(self.in_use.take());
        self.in_use.as_ref().map(|(_, acceptor)| acceptor.clone())
    }
}

fn read(folder: &Path) -> Result<Pair, Box<dyn Error>> {
    Ok((fs::read(folder.join("tls.crt"))?, fs::read(folder.join("tls.key"))?))
}

fn self_signed() -> Result<Pair, Box<dyn Error>> {
    let made = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()])?;
    Ok((made.cert.pem().into(), made.signing_key.serialize_pem().into()))
}

fn acceptor((chain, key): &Pair) -> Result<TlsAcceptor, Box<dyn Error>> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
    let provider = rustls::crypto::CryptoProvider::get_default().cloned().ok_or("no TLS provider is installed")?;
    let builder = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?;
    Ok(Arc::new(config).into())
}
