//! The groups of entries that can be purged together.

use std::sync::Arc;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

/// Prefixes deeper than this are not recorded, so one long path cannot make thousands of scopes.
pub(crate) const MAX_PREFIX_DEPTH: usize = 32;

/// The most tags that a result may have, and the most scopes that it may take from the values that it reads.
pub(crate) const MAX_TAGS: usize = 1024;

pub(crate) type Scopes = SmallVec<Scope, 8>;

/// What a purge does to the copies that it covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PurgeMode {
    /// They are never served again.
    Hard,
    /// They expire now, and are served stale as far as their stale windows allow.
    Soft,
}

/// A group of entries that can be purged together: a path, a prefix, a tag, a tenant, or all.
///
/// It is a digest of the name, the same in every process and release. So a name is never read as
/// a pattern, and a collision could only purge too much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scope(u64);

impl Scope {
    /// The scope of every entry.
    pub const ALL: Self = Self(0);

    /// Nothing purges it. A fill that reads such an entry must be purged with it, and must not outlive it.
    pub(crate) const MADE_FROM_VALUES: Self = Self(1);

    /// The scope as a number, for a backend to store.
    #[must_use]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The scope that [`to_bits`](Self::to_bits) gave this number for.
    #[must_use]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    fn digest(kind: u8, parts: &[&[u8]]) -> Self {
        let mut name = SmallVec::<u8, 128>::from([kind]);
        for part in parts {
            name.extend_from_slice_copy(part);
        }
        let digest = blake3::hash(&name);
        Self(u64::from_le_bytes(std::array::from_fn(|index| digest.as_bytes()[index])))
    }

    pub(crate) fn tag(tag: &[u8]) -> Self {
        Self::digest(b't', &[tag])
    }

    /// `identity` is encoded as in a key.
    pub(crate) fn tenant(identity: &[u8]) -> Self {
        Self::digest(b'i', &[identity])
    }

    pub(crate) fn path(path: &[u8]) -> Self {
        Self::digest(b'p', &[&canonical(path)])
    }

    /// The scopes of `path`, which is `/a/b` as well if it is `/a/b/`. A purge of either then covers both.
    pub(crate) fn spellings(path: &[u8]) -> impl Iterator<Item = Self> {
        let bare = path.strip_suffix(b"/").filter(|bare| !bare.is_empty());
        [path].into_iter().chain(bare).map(Self::path)
    }

    /// Of all the values that have this name.
    pub(crate) fn values(name: &[u8]) -> Self {
        Self::digest(b'V', &[name])
    }

    /// `key` is encoded as in a key.
    pub(crate) fn value(name: &[u8], key: &[u8]) -> Self {
        Self::digest(b'v', &[&(name.len() as u64).to_le_bytes(), name, key])
    }

    pub(crate) fn path_within(self, tenant: Self) -> Self {
        Self::digest(b'w', &[&self.0.to_le_bytes(), &tenant.0.to_le_bytes()])
    }

    pub(crate) fn prefix(prefix: &[u8]) -> Self {
        if prefix == b"/" { Self::ALL } else { Self::digest(b'd', &[&canonical(prefix)]) }
    }

    /// `scopes` as an entry and a watch keep them: sorted, and without repeats.
    pub(crate) fn sorted(mut scopes: Scopes) -> Arc<[Self]> {
        scopes.sort_unstable();
        scopes.dedup();
        scopes.as_slice().into()
    }

    /// Every scope of a page but its tags.
    pub(crate) fn covering(path: &[u8], identity: Option<&[u8]>) -> Scopes {
        let mut scopes = Scopes::from([Self::ALL]);
        let tenant = identity.map(Self::tenant);
        for own in Self::spellings(path) {
            scopes.push(own);
            scopes.extend(tenant.map(|tenant| own.path_within(tenant)));
        }
        let slashes = path.iter().enumerate().skip(1).filter(|(_, byte)| **byte == b'/');
        scopes.extend(slashes.take(MAX_PREFIX_DEPTH).map(|(index, _)| Self::prefix(&path[..=index])));
        scopes.extend(tenant);
        scopes
    }
}

/// One spelling for `/café` and `/caf%C3%A9`, in which `%2F` still differs from `/`.
fn canonical(path: &[u8]) -> SmallVec<u8, 128> {
    if !path.contains(&b'%') {
        return SmallVec::from(path);
    }
    let mut spelling = SmallVec::new();
    for segment in path.split(|byte| *byte == b'/') {
        for byte in percent_decode(segment) {
            match byte {
                b'/' => spelling.extend_from_slice_copy(b"%2F"),
                b'%' => spelling.extend_from_slice_copy(b"%25"),
                _ => spelling.push(byte),
            }
        }
        spelling.push(b'/');
    }
    spelling.pop();
    spelling
}
