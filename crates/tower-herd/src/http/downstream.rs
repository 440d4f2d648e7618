//! What browsers and CDNs are told about a response that this cache keeps.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};

use super::cache_control::MAX_SECONDS;
use super::implied;
use crate::backend::CacheKey;
use crate::key::KeyPolicy;
use crate::{ConfigError, fields};

#[derive(Clone, Debug)]
pub(crate) struct Downstream {
    public: HeaderValue,
    private: HeaderValue,
}

impl Downstream {
    pub(crate) fn new(ttl: Duration) -> Result<Self, ConfigError> {
        let error = || ConfigError::new("downstream_ttl", ttl, "it must be zero, or from a second to 68 years");
        if ttl.as_secs() > MAX_SECONDS || (ttl.as_secs() == 0 && !ttl.is_zero()) {
            return Err(error());
        }
        let value = |audience: &str| format!("{audience}, max-age={}", ttl.as_secs()).try_into().map_err(|_| error());
        Ok(Self { public: value("public")?, private: value("private")? })
    }

    /// Gives a success that states no lifetime to its client this one. It is stored under `key`.
    pub(crate) fn apply<B>(&self, response: &mut Response<B>, request: &HeaderMap, policy: &KeyPolicy, key: &[u8]) {
        let is_success = response.status().is_success() || response.status() == StatusCode::NOT_MODIFIED;
        let headers = response.headers_mut();
        if !is_success || headers.contains_key(header::CACHE_CONTROL) || headers.contains_key(header::EXPIRES) {
            return;
        }
        let control = if CacheKey::is_private(key) { &self.private } else { &self.public };
        if headers.try_insert(header::CACHE_CONTROL, control.clone()).is_err() {
            return;
        }
        policy.headers_in_key(request).for_each(|name| fields::add_to_vary(headers, name));
        // Or a browser would show its copy to whoever signs in next, and a CDN to those who have signed in.
        policy.identifying_headers(request).for_each(|name| fields::add_to_vary(headers, name));
        // This cache would not give what such a request gets to a browser that asks for a page.
        if implied::preferred_type(request).is_some_and(|preferred| !preferred.eq_ignore_ascii_case(b"text/html")) {
            fields::add_to_vary(headers, &header::ACCEPT);
        }
    }
}
