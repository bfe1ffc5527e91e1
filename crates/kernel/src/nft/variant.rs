//! The skeleton as another release might have it. Only the build that the upgrade test starts from has this.

use podwire_model::Family;

use super::{Chain, Contents, FILTER, Field, Point, Rule, Set, Type};

impl Contents {
    /// Judges and translates as before, with other chains and sets.
    pub fn vary(&mut self, family: Family) {
        for (name, mut chain) in std::mem::take(&mut self.chains) {
            let name = match &mut chain.hook {
                // No hook moves in place, so this family's table is replaced whole, and the other's edited.
                Some(hook) if family == Family::V6 && hook.point == Point::Forward as u32 => {
                    hook.priority -= 1;
                    name
                }
                Some(_) => format!("variant_{name}").into(),
                None => name,
            };
            self.chains.insert(name, chain);
        }
        let rule = Rule::new(family).in_set(&[Field::Saddr], "variant").drop();
        self.sets.insert("variant".into(), Set::of(&[Type::Address(family)]));
        self.chains.insert("variant".into(), Chain::filter(Point::Input, FILTER + 1, [rule]));
    }
}
