//! Chains and sets that several frontends or pods use, and that go with their last user.

use foldhash::HashMap;
use podwire_model::{Family, Name};

use crate::nft::{Chain, Contents, Elements, Set};

/// Its name decides its contents, so it never changes.
pub(super) enum Shared<'a> {
    Chain(Name, &'a dyn Fn() -> Chain),
    /// One that something else fills.
    Set(Name, Set),
    FixedSet(Name, Set, &'a dyn Fn() -> Elements),
}

pub(super) type Uses<'a> = &'a mut dyn FnMut(Shared);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Begins,
    Ends,
}

#[derive(Default)]
pub(super) struct Users(HashMap<(Family, Name), usize>);

impl Users {
    /// Lets `expand` add a user to `contents`, and adds what it is the first or the last user of.
    pub fn count(
        &mut self,
        family: Family,
        change: Use,
        contents: &mut Contents,
        expand: impl FnOnce(&mut Contents, Uses),
    ) {
        let mut alone = Contents::default();
        expand(contents, &mut |shared| {
            let (Shared::Chain(name, _) | Shared::Set(name, _) | Shared::FixedSet(name, ..)) = &shared;
            let id = (family, name.clone());
            let before = self.0.remove(&id).unwrap_or(0);
            let after = if change == Use::Begins { before + 1 } else { before.saturating_sub(1) };
            if after > 0 {
                self.0.insert(id, after);
            }
            match shared {
                _ if before > 0 && after > 0 => {}
                Shared::Chain(name, build) => drop(alone.chains.insert(name, build())),
                Shared::Set(name, set) => drop(alone.sets.insert(name, set)),
                Shared::FixedSet(name, set, fill) => {
                    alone.elements.insert(name.clone(), fill());
                    alone.sets.insert(name, set);
                }
            }
        });
        contents.chains.extend(alone.chains);
        contents.sets.extend(alone.sets);
        contents.elements.extend(alone.elements);
    }
}

/// Someone's name as a part of a chain's or set's. Only the digest beside it tells objects apart.
pub(super) fn plain(name: &str) -> String {
    name.chars().filter(|&c| c.is_ascii_alphanumeric() || c == '-').take(63).collect()
}
