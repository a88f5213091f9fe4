//! The QEMU, the Debian systems and the firmware that a scenario's nodes need.

use std::path::PathBuf;

use crate::error::Result;
use crate::host::cache::Cache;
use crate::host::facts::Facts;
use crate::host::linux::System;
use crate::host::ovmf;
use crate::host::qemu::{Accelerator, Purpose, Qemu};
use crate::image::{Application, Image};
use crate::passthrough;
use crate::scenario::{Firmware, Node, Os, Scenario};

/// What the nodes run on.
pub(crate) struct Host {
    cache: Cache,
    pub(crate) qemu: Qemu,
    pub(crate) accelerator: Accelerator,
}

impl Host {
    /// A host for any scenario with emulated cards.
    pub(crate) fn prepare() -> Result<Self> {
        Self::with_qemu_for(Purpose::Any)
    }

    /// A host for one scenario, whose real cards are checked before anything is fetched.
    pub(crate) fn prepare_for(Scenario { nodes, .. }: &Scenario) -> Result<Self> {
        passthrough::check(&Facts::of_this_host(), nodes)?;
        let has_model = nodes.iter().any(|node| node.card.is_some());
        Self::with_qemu_for(if has_model { Purpose::Any } else { Purpose::Passthrough })
    }

    fn with_qemu_for(purpose: Purpose) -> Result<Self> {
        let cache = Cache::locate()?;
        let qemu = Qemu::obtain(&cache, purpose)?;
        let (accelerator, _) = qemu.accelerator()?;
        Ok(Self { cache, qemu, accelerator })
    }

    pub(super) fn image_of(&self, node: &Node) -> Result<Option<Image>> {
        let is_loaded = matches!(node.os, Os::Bareib { .. }) && node.iso.is_none();
        let built = node.app.as_ref().map(Application::image).transpose()?;
        Ok(built.or(is_loaded.then_some(Image::STOCK)))
    }

    pub(super) fn system_of(&self, node: &Node) -> Result<Option<System>> {
        let Os::Linux(linux) = &node.os else { return Ok(None) };
        let packages: Vec<_> = linux.packages.iter().map(String::as_str).collect();
        let system = System::obtain(&self.cache, &linux.suite, &packages)?;
        Ok(Some(match &linux.kernel {
            Some(kernel) => system.with_kernel(kernel, linux.modules.as_deref())?,
            None => system,
        }))
    }

    pub(super) fn firmware_of(&self, node: &Node) -> Result<Option<PathBuf>> {
        (node.firmware == Firmware::Uefi).then(|| ovmf::obtain(&self.cache)).transpose()
    }
}
