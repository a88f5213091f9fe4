//! The keys of a `[node.NAME]` table, and which kinds of node take each.

use super::document::{Field, Mistake, Parsed};

/// The value of `os`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Bareib,
    Linux,
    Custom,
    External,
}

const KINDS: [(&str, Kind); 4] = [
    ("bareib", Kind::Bareib),
    ("linux", Kind::Linux),
    ("custom", Kind::Custom),
    ("external", Kind::External),
];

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
    modules = "modules",
    cpus = "cpus",
    share = "share",
    collect = "collect",
    switch = "switch",
    violations = "violations",
    socket = "socket",
}

impl Keys<'_> {
    /// Reads `os`, and refuses the keys that are for other kinds of node.
    pub(super) fn kind(&self) -> Parsed<Kind> {
        let name = &self.table.key;
        let no_os = || format!("node {name} needs `os`: bareib, linux, custom or external");
        let kind = self.os.as_ref().ok_or_else(|| self.table.mistake(no_os()))?.choice(&KINDS)?;
        let Self { suite, packages, iommu, modules, share, collect, .. } = self;
        let Self { args, files, wait, disks, root_port, passthrough, cpus, .. } = self;
        for (owners, fields) in [
            (&[Kind::Linux][..], &[suite, packages, iommu, modules, share, collect][..]),
            (&[Kind::Bareib], &[&self.app]),
            (&[Kind::Custom], &[&self.initrd]),
            (&[Kind::External], &[&self.socket]),
            (&[Kind::Linux, Kind::Custom], &[&self.kernel]),
            (&[Kind::Bareib, Kind::Custom], &[&self.iso, &self.firmware, &self.medium]),
            (
                &[Kind::Bareib, Kind::Linux, Kind::Custom],
                &[args, files, wait, disks, root_port, passthrough, cpus],
            ),
        ] {
            let field = fields.iter().copied().flatten().next();
            if let Some(field) = field.filter(|_| !owners.contains(&kind)) {
                let names = KINDS.iter().filter(|(_, kind)| owners.contains(kind));
                let names: Vec<_> = names.map(|(name, _)| format!("{name:?}")).collect();
                let (key, names) = (&field.key, names.join(" or "));
                return Err(field.mistake(format!("`{key}` is for nodes with os = {names}")));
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
