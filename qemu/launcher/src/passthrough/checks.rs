//! What VFIO needs of the host for one card, and the cure for each lack.
//!
//! A cure is pasted into a shell, so nothing from sysfs goes into one but addresses and numbers.

use super::device::Device;
use crate::host::facts::Obstacle;
use crate::host::finding::{Finding, Verdict};

const VFIO_PCI: &str = "vfio-pci";
const CONTAINER: &str = "/dev/vfio/vfio";
const UNSAFE_INTERRUPTS: &str = "/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts";

/// VFIO locks all that a guest can address, which beside its memory is its firmware and ROMs.
const FIRMWARE_MIB: u64 = 16;

/// It locks the memory of a display adapter too. This is the default of QEMU's `VGA`.
const DISPLAY_MIB: u64 = 16;

pub(super) struct Examination<'a> {
    pub(super) card: Device<'a>,
    /// The memory of the node that is to have the card.
    pub(super) memory_mib: u32,
    /// A node that boots an ISO has one.
    pub(super) has_display: bool,
}

impl Examination<'_> {
    /// In the order in which their cures are to be run.
    pub(super) fn findings(&self) -> Vec<Finding> {
        let group = self.card.group();
        let findings = [
            Some(if group.is_some() { self.interrupt_remapping() } else { self.iommu_is_off() }),
            group.map(|group| self.neighbours(group)),
            self.virtual_functions(),
            Some(self.driver()),
            group.map(|group| self.access(group)),
            Some(self.locked_memory()),
            self.reset(),
            Some(self.kvm()),
        ];
        findings.into_iter().flatten().collect()
    }

    fn iommu_is_off(&self) -> Finding {
        let host = self.card.host;
        let has_table = |name| host.has(&format!("/sys/firmware/acpi/tables/{name}"));
        let lack = |text| Verdict::Lacks.on("IOMMU", text);
        if has_table("IVRS") {
            return lack("off: take amd_iommu=off or iommu=off off the kernel's command line");
        }
        if !has_table("DMAR") {
            return lack("none: turn on VT-d or AMD-Vi in the machine's firmware settings");
        }
        let cure = if host.has("/usr/sbin/update-grub") {
            let line = r#"'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX intel_iommu=on"'"#;
            let folder = "/etc/default/grub.d";
            let write = self.write(line, &format!("{folder}/iommu.cfg"));
            vec![self.as_root(&format!("mkdir -p {folder}")), write, self.as_root("update-grub")]
        } else if host.has("/usr/sbin/grubby") {
            vec![self.as_root("grubby --update-kernel=ALL --args=intel_iommu=on")]
        } else {
            Vec::new()
        };
        lack("off: put intel_iommu=on on the kernel's command line, and reboot").cured_by(cure)
    }

    fn interrupt_remapping(&self) -> Finding {
        let host = self.card.host;
        // The kernel puts this before the name of each interrupt controller that it remaps.
        if host.text("/proc/interrupts").split_whitespace().any(|word| word.starts_with("IR-")) {
            return Verdict::Ok.on("IOMMU", "on, with interrupt remapping");
        }
        if host.text(UNSAFE_INTERRUPTS) == "Y" {
            return Verdict::Note.on("IOMMU", "on, and VFIO may do without interrupt remapping");
        }
        let text = "interrupt remapping is off: turn it on in the machine's firmware settings. Or, \
                    if you trust the node not to forge interrupts:";
        let cure = [self.as_root("modprobe vfio_iommu_type1"), self.write("Y", UNSAFE_INTERRUPTS)];
        Verdict::Lacks.on("IOMMU", text).cured_by(cure)
    }

    /// VFIO gives out a group only if no driver of the host does DMA in it.
    fn neighbours(&self, group: u32) -> Finding {
        let others = Device::all_in(self.card.host, &self.card.path("iommu_group/devices"));
        let others = others.filter(|it| it.address != self.card.address && !it.is_bridge());
        let is_harmless =
            |name: &str| [VFIO_PCI, "pci-stub"].contains(&name) || name.ends_with("_vfio_pci");
        let (idle, busy): (Vec<_>, Vec<_>) =
            others.partition(|device| device.driver().is_none_or(|name| is_harmless(&name)));
        let list = |devices: &[Device]| {
            let entry = |it: &Device| {
                format!("{} ({})", it.address, it.driver().unwrap_or("no driver".into()))
            };
            devices.iter().map(entry).collect::<Vec<_>>().join(", ")
        };
        if !busy.is_empty() {
            let text = format!(
                "{group} also holds {}: move the card to another slot. Or, if the host can do \
                 without them:",
                list(&busy)
            );
            return Verdict::Lacks.on("group", text).cured_by(self.binding(&busy));
        }
        match idle.is_empty() {
            true => Verdict::Ok.on("group", format!("{group}, with no other device")),
            false => Verdict::Ok.on("group", format!("{group}, with {}", list(&idle))),
        }
    }

    fn virtual_functions(&self) -> Option<Finding> {
        let count = Some(self.card.virtual_functions()).filter(|count| *count > 0)?;
        let text = format!(
            "virtual functions are on ({count}), and {VFIO_PCI} takes no such card. They go when \
             mlx4_core is unbound, so first stop the guests that use them."
        );
        Some(Verdict::Note.on("SR-IOV", text))
    }

    fn driver(&self) -> Finding {
        let text = match self.card.driver() {
            Some(name) if name == VFIO_PCI => return Verdict::Ok.on("driver", name),
            Some(name) => format!("{name} has the card. To take it from the host, with its links:"),
            None => format!("the card is not bound to {VFIO_PCI}:"),
        };
        Verdict::Lacks.on("driver", text).cured_by(self.binding(&[self.card]))
    }

    fn binding(&self, devices: &[Device]) -> Vec<String> {
        let mut commands = vec![self.as_root("modprobe vfio-pci")];
        for device in devices {
            let address = &device.address.to_string();
            commands.push(self.write(VFIO_PCI, &device.path("driver_override")));
            commands.extend(
                device.driver().map(|_| self.write(address, &device.path("driver/unbind"))),
            );
            commands.push(self.write(address, "/sys/bus/pci/drivers_probe"));
        }
        commands
    }

    fn access(&self, group: u32) -> Finding {
        let (host, group) = (self.card.host, &format!("/dev/vfio/{group}"));
        let (mut lacks, mut cure) = (Vec::new(), Vec::new());
        if let Some(obstacle) = host.obstacle_to(CONTAINER) {
            lacks.push(describe(CONTAINER, obstacle));
            cure.push(self.as_root(&match obstacle {
                Obstacle::Absent => "modprobe vfio".to_owned(),
                // Its usual mode: without a group it gives access to nothing.
                Obstacle::Forbidden => format!("chmod 666 {CONTAINER}"),
            }));
        }
        if let Some(obstacle) = host.obstacle_to(group) {
            let when =
                if obstacle == Obstacle::Absent { " until vfio-pci has the card" } else { "" };
            lacks.push(describe(group, obstacle) + when);
            cure.extend(
                (!host.is_root()).then(|| self.as_root(&format!("chown $(id -u) {group}"))),
            );
        }
        match lacks.is_empty() {
            true => Verdict::Ok.on("access", format!("{CONTAINER}, {group}")),
            false => Verdict::Lacks.on("access", lacks.join("; ")).cured_by(cure),
        }
    }

    fn locked_memory(&self) -> Finding {
        let Some(limit_mib) = self.card.host.lockable_bytes().map(|bytes| bytes >> 20) else {
            return Verdict::Ok.on("memlock", "any amount of memory may be locked");
        };
        let (node_mib, display_mib) =
            (self.memory_mib, if self.has_display { DISPLAY_MIB } else { 0 });
        let needed_mib = u64::from(node_mib) + FIRMWARE_MIB + display_mib;
        let text = format!(
            "{limit_mib} MiB may be locked, and a node of {node_mib} MiB needs {needed_mib}"
        );
        match limit_mib >= needed_mib {
            true => Verdict::Ok.on("memlock", text),
            false => Verdict::Lacks
                .on("memlock", text + ". For this shell:")
                .cured_by([self.as_root("prlimit --pid $$ --memlock=unlimited")]),
        }
    }

    fn reset(&self) -> Option<Finding> {
        let text = "the host cannot reset this card, so a linux node cannot take it after a crash \
                    or a `power-cut`";
        (!self.card.host.has(&self.card.path("reset"))).then(|| Verdict::Note.on("reset", text))
    }

    /// A node also runs without it.
    fn kvm(&self) -> Finding {
        let note = |why: &str| Verdict::Note.on("KVM", format!("a node will be slow: {why}"));
        let Some(module) = self.card.host.kvm_module() else {
            return note("turn on VT-x or AMD-V in the machine's firmware settings");
        };
        let Some(obstacle) = self.card.host.obstacle_to("/dev/kvm") else {
            return Verdict::Ok.on("KVM", "/dev/kvm");
        };
        let load = (obstacle == Obstacle::Absent).then(|| format!("modprobe {module}"));
        let grant = (!self.card.host.is_root()).then_some("setfacl -m u:$(id -u):rw /dev/kvm");
        let cure = load.as_deref().into_iter().chain(grant).map(|command| self.as_root(command));
        note(&describe("/dev/kvm", obstacle)).cured_by(cure)
    }

    fn as_root(&self, command: &str) -> String {
        format!("{}{command}", if self.card.host.is_root() { "" } else { "sudo " })
    }

    fn write(&self, word: &str, path: &str) -> String {
        format!("echo {word} | {}", self.as_root(&format!("tee {path}")))
    }
}

fn describe(device: &str, obstacle: Obstacle) -> String {
    match obstacle {
        Obstacle::Absent => format!("there is no {device}"),
        Obstacle::Forbidden => format!("this user may not open {device}"),
    }
}
