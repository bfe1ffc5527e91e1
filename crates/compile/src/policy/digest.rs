//! Names a definition by its contents.

use std::hash::{Hash, Hasher};

use podwire_model::gates::Id;
use sha2::{Digest, Sha256};

/// Cryptographic, because whoever could make a selector collide with another's would share its set.
pub(super) fn digest(definition: &impl Hash) -> Id {
    let mut hasher = Sha(Sha256::new());
    definition.hash(&mut hasher);
    Id(hasher.finish())
}

struct Sha(Sha256);

impl Hasher for Sha {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finalize()[..8].iter().fold(0, |id, &byte| id << 8 | u64::from(byte))
    }
}
