//! The names under which iSCSI and NVMe offer an export.

/// The longest iSCSI name (RFC 7143, 4.2.7.1), which is also the longest NQN.
pub const MAX_QUALIFIED_NAME_BYTES: usize = 223;

/// An IQN or an NQN.
pub type QualifiedName = heapless::String<MAX_QUALIFIED_NAME_BYTES>;

/// The name of `export` on the machine called `node`. `kind` is `iqn` or `nqn`.
///
/// Letters become lower case, and what an iSCSI name cannot have becomes `-`. The settings keep
/// both parts well within the longest name, and refuse two exports that would get the same.
pub fn qualified_name(kind: &str, node: &str, export: &str) -> QualifiedName {
    let parts = [kind, ".2026-12.local.bareib:", node, ".", export];
    parts.into_iter().flat_map(str::chars).map(normal).take(MAX_QUALIFIED_NAME_BYTES).collect()
}

/// Whether `asked` is `name`, or would be once it had been through [`qualified_name`].
pub fn is_spelling_of(asked: &str, name: &str) -> bool {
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
        assert_eq!(qualified_name("nqn", "store", "data"), "nqn.2026-12.local.bareib:store.data");
        assert_eq!(
            qualified_name("iqn", "Rack 4/é", "My_VM"),
            "iqn.2026-12.local.bareib:rack-4--.my-vm"
        );
    }

    #[test]
    fn a_name_may_be_asked_for_as_it_was_typed() {
        let name = qualified_name("iqn", "Store", "My_VM");
        assert!(is_spelling_of("IQN.2026-12.local.bareib:Store.My_VM", &name));
        assert!(!is_spelling_of("iqn.2026-12.local.bareib:store.my-v", &name));
        assert!(!is_spelling_of("iqn.2026-12.local.bareib:store.my.vm", &name));
    }
}
