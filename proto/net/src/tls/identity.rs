//! The certificate that a server shows. It can change at any time; open connections go on.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use rustls::CertificateError::{BadSignature, UnknownIssuer};
use rustls::Error::InvalidCertificate;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{RootCertStore, ServerConfig};
use ryarn_common::{Digest, ParseError};
use ryarn_config::TlsConfig;
use ryarn_process::home;
use ryarn_process::sync::lock;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::KeyPair;
use super::names::{GRPC, provider};

/// Clones share it.
#[derive(Clone, Default)]
pub struct Identity {
    /// `None` until it is known whether there is a certificate; a handshake waits for that.
    shown: watch::Sender<Option<Option<Arc<ServerConfig>>>>,
    supplied: Option<Arc<Supplied>>,
    /// Those of the chain that was last given to `show`, in PEM.
    authorities: Arc<Mutex<Option<String>>>,
}

/// The operator's files. They are read again when they change.
pub struct Supplied {
    certificate: PathBuf,
    key: PathBuf,
    authority: PathBuf,
    read_at: Mutex<[Option<SystemTime>; 3]>,
}

fn server_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    // A browser offers both, and gRPC only the second.
    config.alpn_protocols = vec![b"http/1.1".into(), GRPC.into()];
    Ok(Arc::new(config))
}

/// All that a file holds of one kind, which is never nothing.
pub fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>> {
    let shown = path.display();
    let text = match home::read_line(path) {
        Err(error) if error.is::<ParseError>() => bail!(
            "{shown} is not text; if it is DER, PKCS#12 or a Java keystore, convert it to PEM"
        ),
        text => text?.with_context(|| format!("there is no file {shown}"))?,
    };
    let text: String = text.lines().flat_map(|line| [line.trim(), "\n"]).collect();
    let found =
        T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "{shown} holds no {what} in PEM, which begins with -----BEGIN");
    Ok(found)
}

fn to_pem(certificates: &[CertificateDer]) -> String {
    certificates.iter().map(|it| pem::encode(&pem::Pem::new("CERTIFICATE", it.to_vec()))).collect()
}

impl Supplied {
    /// `None` if the cluster makes its own certificates.
    pub fn of(config: &TlsConfig) -> Option<Self> {
        let TlsConfig { certificate, key, authority, .. } = config.clone();
        Some(Self {
            certificate: certificate?,
            key: key?,
            authority: authority?,
            read_at: Mutex::default(),
        })
    }

    /// What tokens are to pin: the first of the file's authorities, if that vouches for this daemon.
    pub fn digest(&self) -> Result<Digest> {
        let (authorities, mut roots) = (self.authorities()?, RootCertStore::empty());
        let chain = [read_pem(&self.certificate, "certificate")?, authorities.clone()].concat();
        roots.add(authorities[0].clone())?;
        let verdict = verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(&chain[0])?,
            &roots,
            &chain[1..],
            UnixTime::now(),
            provider().signature_verification_algorithms.all,
        );
        // One that has expired can be renewed while the daemon runs, but the pin cannot.
        ensure!(
            !matches!(verdict, Err(InvalidCertificate(UnknownIssuer | BadSignature))),
            "{} is not from the first authority in {}, which tokens pin; get a certificate from \
             that authority, or put the certificate's own first",
            self.certificate.display(),
            self.authority.display()
        );
        Ok(Digest::of(&authorities[0]))
    }

    /// The certificates of the authorities' file, and nothing else that it may hold.
    pub fn pem(&self) -> Result<String> {
        Ok(to_pem(&self.authorities()?))
    }

    fn authorities(&self) -> Result<Vec<CertificateDer<'static>>> {
        read_pem(&self.authority, "certificate")
    }

    /// `None` if the files are as they were.
    fn read_again(&self) -> Option<Result<Arc<ServerConfig>>> {
        let paths = [&self.certificate, &self.key, &self.authority];
        let times = paths.map(|path| path.metadata().and_then(|it| it.modified()).ok());
        let mut read_at = lock(&self.read_at);
        (std::mem::replace(&mut *read_at, times) != times).then(|| self.read())
    }

    fn read(&self) -> Result<Arc<ServerConfig>> {
        let chain = [read_pem(&self.certificate, "certificate")?, self.authorities()?].concat();
        let key = read_pem(&self.key, "private key without a passphrase")?.remove(0);
        let (certificate, key_file) = (self.certificate.display(), self.key.display());
        server_config(chain, key).with_context(|| {
            format!("{key_file} must be the key of the first certificate in {certificate}")
        })
    }
}

impl Identity {
    /// With the operator's certificate if there is one, and else with none yet.
    pub fn new(config: &TlsConfig) -> Result<Self> {
        let supplied = Supplied::of(config).map(Arc::new);
        let shown = supplied.as_ref().map(|it| it.read().map(Some)).transpose();
        Ok(Self {
            shown: watch::Sender::new(shown.context("cannot use the files of [tls]")?),
            supplied,
            authorities: Arc::default(),
        })
    }

    pub fn supplied(&self) -> Option<&Supplied> {
        self.supplied.as_deref()
    }

    /// The certificates that vouch for this one, in PEM.
    pub fn authorities(&self) -> Option<String> {
        self.supplied().map_or_else(|| lock(&self.authorities).clone(), |it| it.pem().ok())
    }

    /// Shows this chain from now on.
    pub fn show(&self, chain: Vec<Vec<u8>>, key: &KeyPair) -> Result<()> {
        let key = PrivateKeyDer::Pkcs8(key.0.serialize_der().into());
        let chain: Vec<_> = chain.into_iter().map(CertificateDer::from).collect();
        *lock(&self.authorities) = chain.get(1..).map(to_pem);
        let config = server_config(chain, key)?;
        self.shown.send_replace(Some(Some(config)));
        Ok(())
    }

    /// For a server that cannot show its cluster's certificate yet: the operator's, or else one that
    /// nobody vouches for. That is for probes which check none. A gRPC caller would take it for an
    /// impostor's, and so is turned away before it is shown.
    pub fn or_stand_in(&self) -> Result<Self> {
        if self.supplied.is_some() {
            return Ok(self.clone());
        }
        let made = rcgen::generate_simple_self_signed([super::names::MADE_BY_RYARN.into()])?;
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let mut config = server_config(vec![made.cert.der().clone()], key)?;
        Arc::make_mut(&mut config).alpn_protocols.retain(|it| it != GRPC);
        Ok(Self { shown: watch::Sender::new(Some(Some(config))), ..Self::default() })
    }

    /// Says that no certificate is coming, so that handshakes fail at once.
    pub fn do_without(&self) {
        self.shown.send_modify(|shown| _ = shown.get_or_insert(None));
    }

    pub async fn accept(&self, stream: TcpStream) -> Option<TlsStream<TcpStream>> {
        match self.supplied().and_then(Supplied::read_again) {
            Some(Ok(config)) => _ = self.shown.send_replace(Some(Some(config))),
            Some(Err(error)) => {
                tracing::warn!("going on with the certificate as last read: {error:#}")
            }
            None => {}
        }
        let config = self.shown.subscribe().wait_for(Option::is_some).await.ok()?.clone()??;
        TlsAcceptor::from(config).accept(stream).await.ok()
    }
}
