//! The keys of a `[node.NAME]` table, and which kinds of node take each.

use super::document::{Field, Mistake, Parsed};

/// The value of `os`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Bareib,
    Linux,
    Custom,
}

const KINDS: [(&str, Kind); 3] =
    [("bareib", Kind::Bareib), ("linux", Kind::Linux), ("custom", Kind::Custom)];

/// Ties each field to its key in one place, so that the two cannot get out of step.
macro_rules! keys {
    ($($field:ident = $key:literal,)+) => {
        pub(super) struct Keys<'a> {
            pub(super) table: &'a Field<'a>,
            $(pub(super) $field: Option<Field<'a>>,)+
        }

        impl<'a> Keys<'a> {
            pub(super) fn of(table: &'a Field<'a>) -> Parsed<Self> {
                let [$($field),+] = table.fields([$($key),+])?;
                Ok(Self { table, $($field),+ })
            }
        }
    };
}

keys! {
    os = "os",
    args = "args",
    app = "app",
    memory = "memory",
    card = "card",
    files = "files",
    wait = "wait",
    suite = "suite",
    packages = "packages",
    kernel = "kernel",
    initrd = "initrd",
    disks = "disks",
    iso = "iso",
    firmware = "firmware",
    medium = "medium",
    root_port = "root-port",
    passthrough = "passthrough",
    iommu = "iommu",
}

impl Keys<'_> {
    /// Reads `os`, and refuses the keys that are for other kinds of node.
    pub(super) fn kind(&self) -> Parsed<Kind> {
        let name = &self.table.key;
        let no_os =
            || self.table.mistake(format!("node {name} needs `os`: bareib, linux or custom"));
        let kind = self.os.as_ref().ok_or_else(no_os)?.choice(&KINDS)?;
        for (is_allowed, owners, fields) in [
            (kind == Kind::Linux, r#""linux""#, &[&self.suite, &self.packages, &self.iommu][..]),
            (kind == Kind::Bareib, r#""bareib""#, &[&self.app]),
            (kind == Kind::Custom, r#""custom""#, &[&self.kernel, &self.initrd]),
            (kind != Kind::Linux, r#""bareib" or "custom""#, &[&self.iso]),
        ] {
            if !is_allowed && let Some(field) = fields.iter().copied().flatten().next() {
                let key = &field.key;
                return Err(field.mistake(format!("`{key}` is for nodes with os = {owners}")));
            }
        }
        Ok(kind)
    }

    /// A mistake in the node's settings, at the key that they come from.
    pub(super) fn bad_settings(&self, cause: String) -> Mistake {
        let source = self.iso.as_ref().or(self.args.as_ref()).unwrap_or(self.table);
        source.mistake(format!("node {}: {cause}", self.table.key))
    }
}
