//! An htpasswd file.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Name;

/// Each is about a second's work, which anyone could ask for.
const HIGHEST_COST: u32 = 14;
const MOST_ROUNDS: u32 = 1_000_000;

#[derive(Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Users {
    hashes: Arc<BTreeMap<Name, PasswordHash>>,
    /// Lines whose users cannot log in.
    pub unusable: u32,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PasswordHash {
    pub scheme: HashScheme,
    /// Whole, as the file has it.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum HashScheme {
    Bcrypt,
    /// `$apr1$` and `$1$`.
    Md5Crypt,
    /// `$5$` and `$6$`.
    ShaCrypt,
    /// `{SHA}` and `{SSHA}`.
    Sha1,
    Plain,
}

impl Users {
    pub const ADVICE: &str = "write each line with `htpasswd -B`, at a cost of 14 or less";

    /// A user's first line counts.
    pub fn read(file: &[u8]) -> Users {
        let (mut hashes, mut unusable) = (BTreeMap::new(), 0);
        let file = String::from_utf8_lossy(file);
        let lines = file.trim_start_matches('\u{feff}').lines();
        for line in lines.filter(|line| !line.trim().is_empty() && !line.starts_with('#')) {
            let mut fields = line.split(':');
            let (user, hash) =
                (fields.next().unwrap_or_default(), fields.next().and_then(PasswordHash::read));
            unusable += u32::from(hash.is_none());
            hashes.entry(Name::from(user)).or_insert(hash);
        }
        let hashes = hashes.into_iter().filter_map(|(user, hash)| Some((user, hash?)));
        Users { hashes: Arc::new(hashes.collect()), unusable }
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    pub fn get(&self, user: &str) -> Option<&PasswordHash> {
        self.hashes.get(user)
    }

    /// One to work on for a user who does not exist, so that the time taken does not tell.
    pub fn decoy(&self) -> Option<&PasswordHash> {
        self.hashes.values().next()
    }
}

impl PasswordHash {
    fn read(text: &str) -> Option<PasswordHash> {
        let at_most = |number: &str, most: u32| number.parse().is_ok_and(|number: u32| number <= most);
        let scheme = match Vec::from_iter(text.splitn(6, '$'))[..] {
            ["", "2a" | "2b" | "2y", cost, rest] if at_most(cost, HIGHEST_COST) && rest.len() == 53 => {
                HashScheme::Bcrypt
            }
            ["", "apr1" | "1", salt, sum] if salt.len() <= 8 && sum.len() == 22 => HashScheme::Md5Crypt,
            ["", "5" | "6", _, _] => HashScheme::ShaCrypt,
            ["", "5" | "6", rounds, _, _] if at_most(rounds.strip_prefix("rounds=")?, MOST_ROUNDS) => {
                HashScheme::ShaCrypt
            }
            _ if text.starts_with("{SHA}") || text.starts_with("{SSHA}") => HashScheme::Sha1,
            _ if text.starts_with("{PLAIN}") => HashScheme::Plain,
            _ => return None,
        };
        Some(PasswordHash { scheme, text: text.into() })
    }
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Users({})", self.hashes.len())
    }
}
