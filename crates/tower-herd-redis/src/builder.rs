//! The settings of a backend.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::StreamingCredentialsProvider;

use crate::link::{Credentials, Dialer};
use crate::names::Names;
use crate::store::RedisStore;
use crate::url::Target;
use crate::{RedisBackend, RedisConfigError};

const DEFAULT_TIMEOUT: Duration = Duration::from_millis(50);
const DEFAULT_LEASE: Duration = Duration::from_secs(2);
const SHORTEST_LEASE: Duration = Duration::from_millis(100);
const LONGEST_SETTING: Duration = Duration::from_hours(1);

/// Makes a [`RedisBackend`] with settings other than the defaults.
///
/// ```no_run
/// # fn example() -> Result<(), tower_herd_redis::RedisConfigError> {
/// use std::time::Duration;
/// use tower_herd_redis::RedisBackend;
///
/// let redis = RedisBackend::builder("redis://127.0.0.1/", "shop").timeout(Duration::from_millis(200)).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct RedisBuilder {
    target: Result<Target, RedisConfigError>,
    namespace: String,
    timeout: Duration,
    lease: Duration,
    credentials: Option<Credentials>,
    tls_server_name: Option<String>,
    #[cfg(feature = "tls")]
    certificates: redis::TlsCertificates,
}

impl RedisBuilder {
    pub(crate) fn new(url: &str, namespace: &str) -> Self {
        Self {
            target: Target::parse(url),
            namespace: namespace.trim().to_owned(),
            timeout: DEFAULT_TIMEOUT,
            lease: DEFAULT_LEASE,
            credentials: None,
            tls_server_name: None,
            #[cfg(feature = "tls")]
            certificates: redis::TlsCertificates { client_tls: None, root_cert: None },
        }
    }

    /// How long a request waits for Redis before it goes on as a miss. The default is 50 ms. Large
    /// bodies get more.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long the leases and shared permits of a dead instance outlast it. The default is 2 s.
    ///
    /// They are renewed while their fills live, so this need not be as long as a fill.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Logs in with what `provider` gives, and not with the URL's user and password. Use it for tokens
    /// that expire, as those of AWS IAM and Microsoft Entra do.
    ///
    /// Each connection subscribes, and needs the current credentials at once. It logs in again with
    /// each that follows. Sentinels keep the login that the URL gives them.
    pub fn credentials_provider(self, provider: impl StreamingCredentialsProvider + 'static) -> Self {
        Self { credentials: Some(Credentials(Arc::new(provider))), ..self }
    }

    /// Checks every server's certificate against `name`, and not against the host that is dialled.
    ///
    /// Cluster and Sentinel announce addresses, which a certificate seldom names.
    #[cfg(feature = "tls")]
    pub fn tls_server_name(self, name: impl AsRef<str>) -> Self {
        Self { tls_server_name: Some(name.as_ref().trim().to_owned()), ..self }
    }

    /// Accepts any certificate, as a server with a self-signed one needs. `#insecure` at the end of the
    /// URL does the same.
    ///
    /// Traffic is still encrypted, but whoever can intercept it can pose as the server. Prefer
    /// [`root_certificates`](Self::root_certificates) if the server's authority can be had.
    #[cfg(feature = "tls")]
    pub fn danger_accept_invalid_certificates(self) -> Self {
        Self { target: self.target.map(|target| Target { accepts_any_certificate: true, ..target }), ..self }
    }

    /// Trusts the authorities in this PEM instead of the system's.
    #[cfg(feature = "tls")]
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.root_cert = Some(pem.into());
        self
    }

    /// Shows this certificate chain to a server that asks for one. Both arguments are PEM.
    #[cfg(feature = "tls")]
    pub fn client_certificate(mut self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.certificates.client_tls =
            Some(redis::ClientTlsConfig { client_cert: chain.into(), client_key: key.into() });
        self
    }

    /// The backend, which connects in the background.
    ///
    /// # Errors
    ///
    /// If the URL, the namespace or a setting is invalid, or there is no Tokio runtime. Redis being
    /// down is no error.
    pub fn build(self) -> Result<RedisBackend, RedisConfigError> {
        let (target, names) = (self.target?, Names::new(&self.namespace)?);
        if !(Duration::from_millis(1)..=LONGEST_SETTING).contains(&self.timeout) {
            return Err(RedisConfigError::Setting("the timeout must be from 1 ms to an hour"));
        }
        if !(SHORTEST_LEASE..=LONGEST_SETTING).contains(&self.lease) {
            return Err(RedisConfigError::Setting("the lease must be from 100 ms to an hour"));
        }
        let dialer = Dialer {
            target,
            timeout: self.timeout,
            credentials: self.credentials,
            tls_server_name: self.tls_server_name,
            #[cfg(feature = "tls")]
            certificates: self.certificates,
        };
        #[cfg(feature = "tls")]
        prepare_tls(&dialer).map_err(RedisConfigError::Tls)?;
        tokio::runtime::Handle::try_current().map_err(|_| RedisConfigError::NoRuntime)?;
        Ok(RedisBackend::on(RedisStore::start(dialer, names, &self.namespace, self.lease)))
    }
}

#[cfg(feature = "tls")]
fn prepare_tls(dialer: &Dialer) -> Result<(), String> {
    use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};

    let (target, certificates) = (&dialer.target, &dialer.certificates);
    let pems = || certificates.root_cert.iter().chain(certificates.client_tls.iter().map(|client| &client.client_cert));
    if !target.tls {
        return if pems().count() == 0 && dialer.tls_server_name.is_none() && !target.accepts_any_certificate {
            Ok(())
        } else {
            Err("certificates need a URL that begins with rediss".to_owned())
        };
    }
    if dialer.tls_server_name.as_deref().is_some_and(|name| ServerName::try_from(name).is_err()) {
        return Err("the server's name must be a host name, with no scheme or port".to_owned());
    }
    if pems().any(|pem| CertificateDer::from_pem_slice(pem).is_err()) {
        return Err("there is no certificate in the PEM that was given".to_owned());
    }
    // The `redis` crate uses the process's provider. This fails only if the program has chosen its own.
    #[allow(deprecated, reason = "a program that wants post-quantum key exchange installs its own provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    dialer.client(&target.hosts[0], &target.login).map(drop).map_err(|error| error.to_string())
}

impl fmt::Debug for RedisBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBuilder")
            .field("namespace", &self.namespace)
            .field("timeout", &self.timeout)
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}
