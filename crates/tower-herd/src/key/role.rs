//! What a request header means to the cache, by its name.

use http::HeaderName;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It usually carries an identity, set by a client or by a gateway in front.
    Credential,
    /// Its name ends as a credential's does.
    Secret,
    Nonce,
    Host,
    Forwarded,
    /// It chooses another form of the page: another address or method, or a fragment.
    Form,
    Accept,
    /// The cache answers it for each client.
    Condition,
    /// Only the handler can judge it.
    Precondition,
    Upgrade,
    None,
}

impl Role {
    /// A hit asks this of every header, so the common names are settled first.
    #[inline(always)]
    pub(super) fn of(name: &HeaderName) -> Self {
        match name.as_str() {
            "host" => Self::Host,
            "accept" => Self::Accept,
            // Most of what a browser sends. Scripts cannot set a name that begins with `sec-`.
            "accept-encoding"
            | "accept-language"
            | "cache-control"
            | "connection"
            | "priority"
            | "referer"
            | "upgrade-insecure-requests"
            | "user-agent"
            | "x-forwarded-for" => Self::None,
            // And of what proxies and tracers add.
            "traceparent" | "via" | "x-amzn-trace-id" | "x-real-ip" | "x-request-id" => Self::None,
            name if name.starts_with("sec-") => Self::None,
            "authorization" | "cookie" => Self::Credential,
            "x-forwarded-host" | "x-forwarded-proto" | "forwarded" => Self::Forwarded,
            "if-none-match" | "if-modified-since" | "if-range" | "range" => Self::Condition,
            "if-match" | "if-unmodified-since" => Self::Precondition,
            "upgrade" => Self::Upgrade,
            name => Self::of_rarer(name),
        }
    }

    fn of_rarer(name: &str) -> Self {
        match name {
            "cf-visitor"
            | "cloudfront-forwarded-proto"
            | "front-end-https"
            | "x-forwarded-path"
            | "x-forwarded-port"
            | "x-forwarded-prefix"
            | "x-forwarded-protocol"
            | "x-forwarded-scheme"
            | "x-forwarded-ssl"
            | "x-forwarded-uri"
            | "x-host"
            | "x-original-host"
            | "x-scheme"
            | "x-url-scheme" => Self::Form,
            "x-http-method" | "x-http-method-override" | "x-method-override" | "x-original-url" | "x-rewrite-url" => {
                Self::Form
            }
            "turbo-frame" | "x-pjax" | "x-pjax-container" | "x-requested-with" => Self::Form,
            // It is named like a secret, but is new for each request.
            "idempotency-key" | "x-idempotency-key" => Self::None,
            "proxy-authorization"
            | "api-key"
            | "apikey"
            | "cf-access-jwt-assertion"
            | "private-token"
            | "remote-user"
            | "x-access-token"
            | "x-account-id"
            | "x-amz-security-token"
            | "x-amzn-oidc-data"
            | "x-amzn-oidc-identity"
            | "x-api-key"
            | "x-api-token"
            | "x-auth-request-email"
            | "x-auth-request-user"
            | "x-auth-token"
            | "x-forwarded-access-token"
            | "x-forwarded-client-cert"
            | "x-forwarded-email"
            | "x-forwarded-user"
            | "x-goog-api-key"
            | "x-goog-authenticated-user-email"
            | "x-goog-iap-jwt-assertion"
            | "x-ms-client-principal"
            | "x-org-id"
            | "x-organization-id"
            | "x-remote-user"
            | "x-session-id"
            | "x-session-token"
            | "x-tenant"
            | "x-tenant-id"
            | "x-user"
            | "x-user-id" => Self::Credential,
            // htmx, Inertia and Unpoly
            _ if name.starts_with("hx-") || name.starts_with("x-inertia") || name.starts_with("x-up-") => Self::Form,
            _ => Self::of_last_words(name.as_bytes()),
        }
    }

    fn of_last_words(name: &[u8]) -> Self {
        // Past a version or a size, as in `X-Hub-Signature-256`.
        let is_number = |word: &[u8]| word.strip_prefix(b"v").unwrap_or(word).iter().all(u8::is_ascii_digit);
        let mut words = name.rsplit(|byte| matches!(byte, b'-' | b'_')).skip_while(|word| is_number(word));
        let is_identity = |word: &[u8]| {
            matches!(word, b"user" | b"account" | b"customer" | b"member" | b"principal" | b"session" | b"tenant")
        };
        let is_secret = match words.next().unwrap_or_default() {
            b"nonce" => return Self::Nonce,
            b"key" | b"apikey" | b"secret" | b"signature" | b"hmac" | b"jwt" | b"password" | b"auth"
            | b"authorization" | b"authentication" | b"credential" | b"credentials" | b"identity" | b"claims"
            | b"username" | b"userinfo" | b"uid" => true,
            b"id" | b"uuid" | b"email" | b"name" => words.next().is_some_and(is_identity),
            word => word.ends_with(b"token") || is_identity(word.strip_suffix(b"id").unwrap_or(word)),
        };
        if is_secret { Self::Secret } else { Self::None }
    }
}
