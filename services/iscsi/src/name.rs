//! The names of targets.

const PREFIX: &str = "iqn.2026-12.local.bareib:";
/// RFC 7143, 4.2.7.1.
pub(crate) const MAX_NAME_BYTES: usize = 223;

/// An iSCSI name, in its normal form.
pub type TargetName = heapless::String<MAX_NAME_BYTES>;

/// The target whose LUN 0 is `export` on the machine called `node`.
///
/// Letters become lower case, and what an iSCSI name cannot have becomes `-`. The settings keep
/// both parts well within the longest name, and refuse two exports that would get the same.
pub fn target_name(node: &str, export: &str) -> TargetName {
    let letters = PREFIX.chars().chain(node.chars()).chain(['.']).chain(export.chars());
    letters.map(normal).take(MAX_NAME_BYTES).collect()
}

/// Whether `asked` is `name`, or would be once it had been through [`target_name`].
pub(crate) fn is_spelling_of(asked: &str, name: &str) -> bool {
    asked.chars().map(normal).eq(name.chars())
}

fn normal(letter: char) -> char {
    match letter {
        '.' | ':' => letter,
        _ if letter.is_ascii_alphanumeric() => letter.to_ascii_lowercase(),
        _ => '-',
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_lower_case_and_plain() {
        assert_eq!(target_name("store", "data"), "iqn.2026-12.local.bareib:store.data");
        assert_eq!(target_name("Rack 4/é", "My_VM"), "iqn.2026-12.local.bareib:rack-4--.my-vm");
    }

    #[test]
    fn a_name_may_be_asked_for_as_it_was_typed() {
        let name = target_name("Store", "My_VM");
        assert!(is_spelling_of("IQN.2026-12.local.bareib:Store.My_VM", &name));
        assert!(!is_spelling_of("iqn.2026-12.local.bareib:store.my-v", &name));
        assert!(!is_spelling_of("iqn.2026-12.local.bareib:store.my.vm", &name));
    }
}
