//! Turning a request into a key, or into a named reason to bypass.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use http::request::Parts;
use http::uri::Scheme;
use http::{Extensions, HeaderMap, HeaderName, Version, header};
use smallvec::SmallVec;

use super::credentials::Credentials;
use super::extensions::{ExtensionRules, Personal};
use super::query::QueryRules;
use super::role::Role;
use super::screen::{Asked, Screened, is_upgrade, is_write, screen};
use super::{DataVersion, KeyPart, codings, forwarded, full_uri, part};
use crate::backend::{KeyBuf, Label, Vary};
use crate::observe::{Cause, Once, Reason};
use crate::purge::Scope;

pub(crate) type Predicate = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;

/// A user's function that gives a part of the key.
pub(crate) struct KeyFunction<F: ?Sized = dyn Fn(&Parts, &mut KeyBuf) -> bool + Send + Sync> {
    setting: &'static str,
    /// Set once it has given a value or been warned about.
    settled: Once,
    write: F,
}

impl KeyFunction {
    pub(crate) fn new<T: KeyPart>(
        setting: &'static str,
        find: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let write = move |head: &Parts, key: &mut KeyBuf| find(head).map(|value| part::write(&value, key)).is_some();
        Arc::new(KeyFunction { setting, settled: Once::default(), write })
    }

    #[inline]
    fn write_part(&self, label: Label, head: &Parts, key: &mut KeyBuf) -> bool {
        let written = key.part_with(label, |key| (self.write)(head, key));
        if self.settled.is_first() && !written {
            tracing::warn!(
                "the function given to `{}` has so far only returned `None`, and such requests bypass the cache. \
                 The middleware that puts its value in the request's extensions must be outside the cache layer",
                self.setting
            );
        }
        written
    }
}

#[derive(Clone, Default)]
pub(crate) struct KeyPolicy {
    /// The type of the identity function, if it captures nothing and so is all that there is to it.
    pub(crate) identity_type: Option<TypeId>,
    /// `Label::Tenant` or `Label::User`, and how to find it. `None` for the public audience.
    pub(crate) identity: Option<(Label, Arc<KeyFunction>)>,
    /// A digest of all salts, so that a long one costs a hit nothing.
    pub(crate) salt: Option<[u8; 16]>,
    pub(crate) functions: Vec<Arc<KeyFunction>>,
    pub(crate) headers: Vec<HeaderName>,
    pub(crate) credentials: Credentials,
    pub(crate) extensions: ExtensionRules,
    pub(crate) query: QueryRules,
    pub(crate) exclusions: Vec<Predicate>,
    pub(crate) version: Option<DataVersion>,
    pub(crate) confines_writes_to_user: bool,
}

impl KeyPolicy {
    #[inline]
    pub(crate) fn write_key<'a>(
        &self,
        head: &'a Parts,
        has_content: bool,
        key: &mut KeyBuf,
    ) -> Result<Asked<'a>, Reason> {
        let screened = screen(head, has_content, self.identity.is_none().then_some(&self.credentials), &self.headers)?;
        if self.exclusions.iter().any(|excludes| excludes(head)) {
            return Err(Reason::Excluded);
        }
        if self.identity.as_ref().is_some_and(|(label, function)| !function.write_part(*label, head, key)) {
            return Err(Reason::NoIdentity);
        }
        if let Some(salt) = &self.salt {
            key.part(Label::Salt, salt);
        }
        self.write_address(head, &screened, key);
        if screened.has_form {
            self.write_form(&head.headers, key);
        }
        for name in &self.headers {
            self.write_header(&head.headers, name, key);
        }
        if !self.functions.iter().all(|function| function.write_part(Label::Custom, head, key)) {
            return Err(Reason::NoKeyPart);
        }
        if let Some(digest) = screened.content_digest {
            key.part(Label::Content, digest);
        }
        Ok(screened.asked)
    }

    /// Adds the headers that choose another form of the page, in an order that is not the client's.
    fn write_form(&self, request: &HeaderMap, key: &mut KeyBuf) {
        let mut names: SmallVec<&HeaderName, 8> =
            request.keys().filter(|name| chooses_form(request, name) && !self.headers.contains(name)).collect();
        names.sort_unstable_by_key(|name| name.as_str());
        names.into_iter().for_each(|name| self.write_header(request, name, key));
    }

    fn write_header(&self, request: &HeaderMap, name: &HeaderName, key: &mut KeyBuf) {
        key.part_with(Label::Header, |key| {
            self.concealing(request, name, key, |key| {
                key.write(name.as_str().as_bytes());
                if name == header::ACCEPT_ENCODING && request.contains_key(name) {
                    key.write(b"\n");
                    return codings::write(request, b", ", key);
                }
                for line in request.get_all(name) {
                    key.write(b"\n");
                    key.write(line.as_bytes());
                }
            });
        });
    }

    /// The headers that the key of `request` holds, besides its host.
    pub(crate) fn headers_in_key<'a>(&'a self, request: &'a HeaderMap) -> impl Iterator<Item = &'a HeaderName> {
        let own = request.keys().filter(|name| Role::of(name) == Role::Forwarded || chooses_form(request, name));
        self.headers.iter().chain(own)
    }

    /// The headers that may say who is asking, unless everyone gets the same response.
    pub(crate) fn identifying_headers<'a>(&'a self, request: &'a HeaderMap) -> impl Iterator<Item = &'a HeaderName> {
        static USUAL: [HeaderName; 2] = [header::COOKIE, header::AUTHORIZATION];

        let sent = request.keys().filter(|name| self.credentials.are_in(request, name));
        let all = USUAL.iter().chain(&self.credentials.more).chain(sent);
        all.filter(|_| self.identity.is_some() || !self.credentials.ignore_all)
    }

    /// Fails if an extension may make the response personal in a way that the key does not cover.
    pub(crate) fn check_extensions(&self, extensions: &Extensions) -> Result<(), Reason> {
        let mut checked = Ok(());
        self.extensions.find_personal(extensions, |kind, _| match kind {
            Personal::Nonce => checked = Err(Reason::Nonce),
            _ if !self.covers(kind) => checked = checked.and(Err(Reason::Personal)),
            _ => {}
        })?;
        checked
    }

    fn covers(&self, kind: Personal) -> bool {
        match kind {
            Personal::Nonce => false,
            Personal::Session => self.is_per_user(),
            Personal::User => self.identity.is_some(),
            Personal::Locale => self.identity.is_some() || !self.functions.is_empty(),
        }
    }

    /// The cookies, headers or extensions for which a request bypasses with `reason`.
    pub(crate) fn causes(&self, reason: Reason, head: &Parts) -> Vec<Cause> {
        let mut causes = Vec::new();
        if matches!(reason, Reason::Personal | Reason::Nonce) {
            let _ = self.extensions.find_personal(&head.extensions, |kind, name| {
                if !self.covers(kind) && (kind == Personal::Nonce) == (reason == Reason::Nonce) {
                    causes.push(Cause::Extension(name.to_owned()));
                }
            });
        }
        if reason == Reason::Method && head.method == http::Method::POST {
            causes.extend(Cause::post(head.uri.path()));
        }
        for (name, value) in head.headers.iter().filter(|(name, _)| name.as_str().len() <= Cause::LONGEST_NAME) {
            match (reason, Role::of(name)) {
                (Reason::Nonce, Role::Nonce) => causes.push(Cause::Secret(name.clone())),
                (Reason::Credentials, role) if self.credentials.count(name, role, value, &self.headers) => match role {
                    _ if name == header::COOKIE => {
                        // The user has said what a session cookie is, and needs no advice on it.
                        let kept = self.credentials.kept_cookies(value);
                        causes.extend(
                            kept.filter(|_| self.credentials.session_cookies.is_empty()).filter_map(Cause::cookie),
                        );
                    }
                    Role::Secret if !self.credentials.count(name, Role::None, value, &[]) => {
                        causes.push(Cause::Secret(name.clone()));
                    }
                    _ => causes.push(Cause::Credential(name.clone())),
                },
                _ => {}
            }
        }
        causes
    }

    /// Whether a request that bypasses the cache for `reason` counts against the fill limit.
    ///
    /// The reason is only the first that was found, so a request with a cookie may be an upgrade or excluded too.
    #[inline]
    pub(crate) fn needs_permit(&self, reason: Reason, head: &Parts) -> bool {
        reason != Reason::Excluded
            && !is_write(head)
            && !is_upgrade(head)
            && !self.exclusions.iter().any(|excludes| excludes(head))
    }

    #[inline]
    fn write_address(&self, head: &Parts, screened: &Screened<'_>, key: &mut KeyBuf) {
        let uri = full_uri(head);
        match (uri.authority(), screened.host) {
            (None, Some(host)) if !screened.more_hosts => key.part(Label::Host, host.as_bytes()),
            (authority, _) => write_hosts(authority.map(http::uri::Authority::as_str), &head.headers, key),
        }
        // Only a client's requests name their scheme before HTTP/2. A server has to give the same key
        // to a page whichever version it is asked in, and one version does not tell it the scheme.
        if head.version < Version::HTTP_2 && uri.scheme().is_some_and(|scheme| *scheme != Scheme::HTTP) {
            key.part(Label::Forwarded, uri.scheme_str().unwrap_or_default().as_bytes());
        }
        if screened.forwarded {
            forwarded::write(&head.headers, key);
        }
        let (path, query) = (uri.path(), uri.query());
        key.part(Label::Path, path.as_bytes());
        if let Some(query) = query {
            self.query.write(query, key);
        }
        // A rewrite, or a handler that passes its extensions on, makes one full URI reach several routes.
        if !std::ptr::eq(uri, &head.uri) && (head.uri.path() != path || head.uri.query() != query) {
            key.part(Label::Routed, head.uri.path().as_bytes());
            if head.uri.query() != query {
                key.part(Label::Routed, head.uri.query().unwrap_or_default().as_bytes());
            }
        }
    }

    /// Adds the request headers that `vary` names, as a fill would show them to the handler.
    #[inline]
    pub(crate) fn write_variant(&self, vary: &Vary, request: &HeaderMap, key: &mut KeyBuf) {
        key.part_with(Label::Variant, |key| {
            for name in vary.names() {
                key.write(name.as_str().as_bytes());
                key.part_with(Label::Header, |key| {
                    self.concealing(request, name, key, |key| match self.credentials.strips(request, name) {
                        true => key.write(&self.credentials.remainder(request)),
                        false => write_normalised(request, name, key),
                    });
                });
            }
        });
    }

    /// Lets `write` add the header `name`. A backend keeps the key, so a credential goes in as a digest.
    #[inline]
    fn concealing(&self, request: &HeaderMap, name: &HeaderName, key: &mut KeyBuf, write: impl FnOnce(&mut KeyBuf)) {
        let start = key.len();
        write(key);
        // One that was stripped to nothing has to be the same as one that was never sent.
        if key.len() > start && self.credentials.are_in(request, name) {
            key.conceal(start);
        }
    }

    /// Takes off a request whatever the user has left out of its key.
    pub(crate) fn strip(&self, head: &mut Parts) {
        self.credentials.strip(&mut head.headers, &self.headers);
        if !self.headers.contains(&forwarded::SERVER) {
            head.headers.remove(forwarded::SERVER);
        }
        self.extensions.strip(&mut head.extensions);
        self.query.strip(&mut head.uri);
        #[cfg(feature = "axum")]
        if let Some(axum::extract::OriginalUri(original)) = head.extensions.get_mut() {
            self.query.strip(original);
        }
    }

    pub(crate) fn is_per_user(&self) -> bool {
        matches!(self.identity, Some((Label::User, _)))
    }

    /// The tenant or user that a write is confined to. Users share their data, unless the layer says otherwise.
    pub(crate) fn write_scope(&self, head: &Parts) -> Option<Scope> {
        let (_, function) = self.identity.as_ref().filter(|_| !self.is_per_user() || self.confines_writes_to_user)?;
        let mut identity = KeyBuf::default();
        (function.write)(head, &mut identity).then(|| Scope::tenant(identity.as_bytes()))
    }

    /// Whether this policy may keep apart requests that `other` treats as one.
    pub(crate) fn may_be_finer_than(&self, other: &Self) -> bool {
        let adds_identity = match (&self.identity, &other.identity) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some((_, own)), Some((_, others))) => {
                !Arc::ptr_eq(own, others) && self.identity_type.is_none_or(|own| Some(own) != other.identity_type)
            }
        };
        let adds_parts = !self.functions.is_empty() || !self.headers.is_empty();
        let adds_bypasses = !self.exclusions.is_empty() || !self.credentials.more.is_empty();
        !std::ptr::eq(self, other) && (adds_identity || adds_parts || adds_bypasses)
    }
}

fn chooses_form(request: &HeaderMap, name: &HeaderName) -> bool {
    Role::of(name) == Role::Form
        && request.get_all(name).iter().any(|line| !forwarded::repeats_protocol(request, name, line))
}

/// Writes a request header in a form that is the same for spellings that mean the same.
///
/// Only lists of plain tokens are tidied. In any other field a space or a comma may be content.
#[inline]
fn write_normalised(request: &HeaderMap, name: &HeaderName, key: &mut KeyBuf) {
    if name == header::ACCEPT_ENCODING && request.contains_key(name) {
        codings::write(request, b",", key);
        return key.write(b",");
    }
    let mut write = |bytes: &[u8]| key.write(bytes);
    let is_token_list = matches!(name.as_str(), "accept-language" | "accept-charset");
    for line in request.get_all(name) {
        if is_token_list {
            for member in line.as_bytes().split(|byte| *byte == b',') {
                write(member.trim_ascii());
                write(b",");
            }
        } else {
            write(line.as_bytes().trim_ascii());
            // No value holds a line feed, so one line cannot pass for two: handlers often read only the first.
            write(b"\n");
        }
    }
}

/// HTTP/2's authority gives the same part as HTTP/1.1's `Host`. If they disagree, all go in.
fn write_hosts(authority: Option<&str>, headers: &HeaderMap, key: &mut KeyBuf) {
    let authority = authority.map(str::as_bytes);
    let hosts = headers.get_all(header::HOST).into_iter().map(http::HeaderValue::as_bytes);
    for host in authority.into_iter().chain(hosts.filter(|host| Some(*host) != authority)) {
        key.part(Label::Host, host);
    }
}

impl fmt::Debug for KeyPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyPolicy")
            .field("audience", &self.identity.as_ref().map_or("public", |(_, function)| function.setting))
            .field("key_headers", &self.headers)
            .field("credentials", &self.credentials)
            .field("query", &self.query)
            .finish_non_exhaustive()
    }
}
