//! What `/proc`, `/sys` and `/dev` say of the host. No device is opened, and nothing is changed.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

const CAP_IPC_LOCK: u32 = 14;

/// Paths are given as on the host, and looked up under `root`.
pub(crate) struct Facts {
    pub(crate) root: PathBuf,
    /// Whether this user may read and write a file.
    pub(crate) may_use: fn(&Path) -> bool,
}

/// Why a device node is of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Absent,
    Forbidden,
}

impl Facts {
    pub(crate) fn of_this_host() -> Self {
        let may_use = |path: &Path| access(path, Access::READ_OK | Access::WRITE_OK).is_ok();
        Self { root: "/".into(), may_use }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    /// What a file holds, without the space around it. One that cannot be read holds nothing.
    pub(crate) fn text(&self, path: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(path)).unwrap_or_default()).trim().to_owned()
    }

    /// The last name in a link's target, made safe to print.
    pub(crate) fn link(&self, path: &str) -> Option<String> {
        let target = fs::read_link(self.path(path)).ok()?;
        Some(target.file_name()?.to_string_lossy().escape_default().to_string())
    }

    /// The names in a folder.
    pub(crate) fn names(&self, folder: &str) -> impl Iterator<Item = String> + use<> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    pub(crate) fn obstacle_to(&self, device: &str) -> Option<Obstacle> {
        match self.has(device) {
            true => (!(self.may_use)(&self.path(device))).then_some(Obstacle::Forbidden),
            false => Some(Obstacle::Absent),
        }
    }

    /// The module that gives this CPU's KVM, if the CPU shows that it can have one.
    pub(crate) fn kvm_module(&self) -> Option<&'static str> {
        self.text("/proc/cpuinfo").split_whitespace().find_map(|flag| match flag {
            "vmx" => Some("kvm_intel"),
            "svm" => Some("kvm_amd"),
            _ => None,
        })
    }

    /// The word at `place` after `label`, in a file of labelled lines.
    fn word(&self, path: &str, label: &str, place: usize) -> Option<String> {
        let text = self.text(path);
        let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
        rest.split_whitespace().nth(place).map(str::to_owned)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.word("/proc/self/status", "Uid:", 1).is_some_and(|user| user == "0")
    }

    /// How much memory a child of this process may lock. `None` is any amount.
    pub(crate) fn lockable_bytes(&self) -> Option<u64> {
        // Any other user's child keeps only the ambient capabilities.
        let set = if self.is_root() { "CapEff:" } else { "CapAmb:" };
        let set = self.word("/proc/self/status", set, 0);
        let set = set.and_then(|digits| u64::from_str_radix(&digits, 16).ok()).unwrap_or(0);
        // A capability within a user namespace does not lift the limit.
        let users = self.text("/proc/self/uid_map");
        let is_contained = users.split_whitespace().nth(2).is_some_and(|it| it != "4294967295");
        if set >> CAP_IPC_LOCK & 1 != 0 && !is_contained {
            return None;
        }
        let limit = self.word("/proc/self/limits", "Max locked memory", 0).unwrap_or_default();
        (limit != "unlimited").then(|| limit.parse().unwrap_or(0))
    }
}
