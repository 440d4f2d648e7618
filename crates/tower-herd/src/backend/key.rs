//! Keys: labelled, length-prefixed parts, so that different parts never give the same bytes.

use std::fmt;

use arrayvec::ArrayVec;
use bytes::Bytes;
use http::Extensions;

use crate::observe::Reason;
use crate::purge::{Scope, Scopes};

const MAX_KEY_BYTES: usize = 16 * 1024;
const PART_HEAD: usize = 3;

/// What a part of a key holds. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Label {
    Tenant = b'T',
    User = b'U',
    Salt = b's',
    Host = b'h',
    Forwarded = b'f',
    Path = b'p',
    Routed = b'r',
    Query = b'q',
    Header = b'H',
    Custom = b'c',
    Content = b'b',
    Version = b'd',
    Method = b'm',
    Variant = b'v',
    /// The name of some cached values. The key of one follows as `Custom`.
    Value = b'V',
}

impl Label {
    const NAMES: [(Self, &str); 15] = [
        (Self::Tenant, "tenant"),
        (Self::User, "user"),
        (Self::Salt, "salt"),
        (Self::Host, "host"),
        (Self::Forwarded, "forwarded"),
        (Self::Path, "path"),
        (Self::Routed, "routed"),
        (Self::Query, "query"),
        (Self::Header, "header"),
        (Self::Custom, "key_with"),
        (Self::Content, "content"),
        (Self::Version, "version"),
        (Self::Method, "method"),
        (Self::Variant, "variant"),
        (Self::Value, "values"),
    ];
}

/// A key under construction. One of ordinary length stays on the stack.
#[derive(Default)]
pub(crate) struct KeyBuf {
    short: ArrayVec<u8, 2048>,
    /// The whole key, once it has outgrown `short`.
    long: Vec<u8>,
}

impl KeyBuf {
    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        if self.long.is_empty() { &self.short } else { &self.long }
    }

    #[inline]
    pub(crate) fn as_bytes_mut(&mut self) -> &mut [u8] {
        if self.long.is_empty() { &mut self.short } else { &mut self.long }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.as_bytes().len()
    }

    /// A key past the limit must not be used: its length prefixes may have wrapped.
    #[inline]
    pub(crate) fn is_too_long(&self) -> bool {
        self.len() > MAX_KEY_BYTES
    }

    #[inline]
    pub(crate) fn write(&mut self, bytes: &[u8]) {
        if !self.long.is_empty() || self.short.try_extend_from_slice(bytes).is_err() {
            self.write_long(bytes);
        }
    }

    #[cold]
    fn write_long(&mut self, bytes: &[u8]) {
        self.long.extend(self.short.drain(..));
        self.long.extend_from_slice(bytes);
    }

    #[inline]
    pub(crate) fn part(&mut self, label: Label, bytes: &[u8]) {
        self.write(&[label as u8]);
        self.write(&(bytes.len() as u16).to_le_bytes());
        self.write(bytes);
    }

    /// Adds a part with whatever `fill` writes.
    #[inline]
    pub(crate) fn part_with<R>(&mut self, label: Label, fill: impl FnOnce(&mut Self) -> R) -> R {
        self.write(&[label as u8, 0, 0]);
        let start = self.len();
        let result = fill(self);
        self.end_part(start);
        result
    }

    /// Writes the length of all that follows `start` into the two bytes before it.
    #[inline]
    pub(crate) fn end_part(&mut self, start: usize) {
        let length = (self.len() - start) as u16;
        self.as_bytes_mut()[start - 2..start].copy_from_slice(&length.to_le_bytes());
    }

    #[inline]
    pub(crate) fn truncate(&mut self, length: usize) {
        self.short.truncate(length);
        self.long.truncate(length);
    }

    /// Replaces what was written from `start` on with its digest, after a byte that no header holds.
    pub(crate) fn conceal(&mut self, start: usize) {
        let digest = blake3::hash(&self.as_bytes()[start..]);
        self.truncate(start);
        self.write(b"\0");
        self.write(digest.as_bytes());
    }

    pub(crate) fn to_key(&self) -> CacheKey {
        CacheKey(Bytes::copy_from_slice(self.as_bytes()))
    }
}

impl From<&CacheKey> for KeyBuf {
    fn from(key: &CacheKey) -> Self {
        let mut buffer = Self::default();
        buffer.write(&key.0);
        buffer
    }
}

/// The request extension behind [`CacheKey::of`].
#[derive(Clone, Debug)]
pub(crate) struct Keyed(pub(crate) Result<CacheKey, Reason>);

/// Who is asking for what: the exact name of one stored response.
///
/// `Display` and `Debug` show the host and the path, and digests in place of identities, query
/// values and header values.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CacheKey(pub(super) Bytes);

impl CacheKey {
    /// The key of a request that has passed a [`CacheKeyLayer`](crate::CacheKeyLayer), or the reason
    /// why it has none. `None` if no layer has left word.
    #[must_use]
    pub fn of(extensions: &Extensions) -> Option<Result<&Self, Reason>> {
        extensions.get().map(|Keyed(key)| key.as_ref().map_err(|reason| *reason))
    }

    /// The key of a public request for `target`, a path with any query. It is for a backend's tests.
    ///
    /// # Panics
    ///
    /// If the key would be longer than 16 KiB.
    #[must_use]
    #[track_caller]
    pub fn for_path(target: &str) -> Self {
        let mut key = KeyBuf::default();
        for (label, part) in [Label::Path, Label::Query].into_iter().zip(target.splitn(2, '?')) {
            key.part(label, part.as_bytes());
        }
        assert!(!key.is_too_long(), "a key is at most 16 KiB long, and this path has {} bytes", target.len());
        key.to_key()
    }

    /// The whole key. It holds identities, the query and header values as they are, and digests of credentials.
    #[must_use]
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// A cryptographic digest of the key, for a backend that needs short names.
    #[must_use]
    pub fn digest(&self) -> [u8; 32] {
        blake3::hash(&self.0).into()
    }

    /// The scope of the key's path, which all its variants, queries and tenants share. For a cached
    /// value it is that value's own.
    #[must_use]
    pub fn path_scope(&self) -> Scope {
        match self.part(Label::Value) {
            Some(name) => Scope::value(name, self.part(Label::Custom).unwrap_or_default()),
            None => Scope::path(self.path()),
        }
    }

    fn path(&self) -> &[u8] {
        self.part(Label::Path).unwrap_or_default()
    }

    pub(crate) fn part(&self, wanted: Label) -> Option<&[u8]> {
        parts(&self.0).find(|(label, _)| *label == wanted as u8).map(|(_, content)| content)
    }

    pub(crate) fn identity(&self) -> Option<&[u8]> {
        self.part(Label::Tenant).or_else(|| self.part(Label::User))
    }

    /// Whether a key holds something that a CDN cannot see in the request.
    pub(crate) fn is_private(key: &[u8]) -> bool {
        let unseen = [Label::Tenant, Label::User, Label::Custom, Label::Content].map(|label| label as u8);
        parts(key).any(|(label, _)| unseen.contains(&label))
    }

    /// The scopes that the request alone decides.
    pub(crate) fn scopes(&self) -> Scopes {
        match self.part(Label::Value) {
            Some(name) => Scopes::from([Scope::ALL, Scope::values(name), self.path_scope()]),
            None => Scope::covering(self.path(), self.identity()),
        }
    }

    pub(crate) fn with_part(&self, label: Label, bytes: &[u8]) -> Self {
        let mut key = KeyBuf::from(self);
        key.part(label, bytes);
        key.to_key()
    }

    pub(crate) fn describe(bytes: &[u8]) -> impl fmt::Display {
        fmt::from_fn(|f| write_description(bytes, f))
    }
}

fn parts(mut key: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let ([label, low, high], rest) = key.split_first_chunk::<PART_HEAD>()?;
        let (content, rest) = rest.split_at_checked(u16::from_le_bytes([*low, *high]).into())?;
        key = rest;
        Some((*label, content))
    })
}

fn write_description(key: &[u8], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let digest = |secret: &[u8]| blake3::hash(secret).to_hex()[..8].to_owned();
    for (index, (label, content)) in parts(key).enumerate() {
        let Some((label, name)) = Label::NAMES.iter().find(|(known, _)| *known as u8 == label) else { continue };
        write!(f, "{}{name}=", if index == 0 { "" } else { " " })?;
        match label {
            // An authority can begin with a user's name and password.
            Label::Host => {
                write!(f, "{}", content.rsplit(|byte| *byte == b'@').next().unwrap_or_default().escape_ascii())?
            }
            Label::Forwarded | Label::Path | Label::Method | Label::Value => write!(f, "{}", content.escape_ascii())?,
            Label::Query => {
                for (index, pair) in content.split(|byte| *byte == b'&').enumerate() {
                    // Without an equals sign, the name is the value.
                    let (name, value) =
                        pair.split_at(pair.iter().position(|byte| *byte == b'=').map_or(0, |at| at + 1));
                    write!(f, "{}{}#{}", if index == 0 { "" } else { "&" }, name.escape_ascii(), digest(value))?;
                }
            }
            _ => write!(f, "#{}", digest(content))?,
        }
    }
    Ok(())
}

impl fmt::Display for CacheKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_description(&self.0, f)
    }
}

impl fmt::Debug for CacheKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CacheKey({self})")
    }
}
