//! The checks, on made-up hosts.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::scenario::Scenario;

const CARD: &str = "0000:03:00.0";
const CONNECTX3: [&str; 3] = ["0x15b3", "0x1003", "0x028000"];
const DRIVE: [&str; 3] = ["0x144d", "0xa808", "0x010802"];

struct MadeUp(TempDir);

impl MadeUp {
    /// A host on which user 1000 can give [`CARD`] to a node.
    fn ready() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        host.device(CARD, CONNECTX3, 7, Some("vfio-pci"));
        host.write("proc/interrupts", "  CPU0\n 9: 0 IR-IO-APIC 9-fasteoi acpi");
        host.write("proc/cpuinfo", "flags : fpu vmx");
        host.write("proc/self/uid_map", "  0  0 4294967295");
        host.user(1000, 0, 0).may_lock("unlimited");
        host.write("dev/kvm", "").write("dev/vfio/vfio", "").write("dev/vfio/7", "");
        host
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path.replace("CARD", &format!("{}/{CARD}", &DEVICES[1..])));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, text: impl AsRef<[u8]>) -> &Self {
        fs::write(self.place(path), [text.as_ref(), b"\n"].concat()).unwrap();
        self
    }

    fn remove(&self, path: &str) -> &Self {
        fs::remove_file(self.place(path)).unwrap();
        self
    }

    fn link(&self, path: &str, target: &str) -> &Self {
        let _ = fs::remove_file(self.place(path));
        symlink(target, self.place(path)).unwrap();
        self
    }

    fn device(&self, address: &str, ids: [&str; 3], group: u32, driver: Option<&str>) -> &Self {
        let file = |name: &str| format!("{}/{address}/{name}", &DEVICES[1..]);
        for (name, text) in ["vendor", "device", "class"].into_iter().zip(ids) {
            self.write(&file(name), text);
        }
        if let Some(driver) = driver {
            self.link(&file("driver"), &format!("../../drivers/{driver}"));
        }
        self.write(&format!("sys/kernel/iommu_groups/{group}/devices/{address}"), "");
        self.link(&file("iommu_group"), &format!("../../../../kernel/iommu_groups/{group}"));
        self.write(&file("reset"), "")
    }

    fn user(&self, id: u32, effective: u64, ambient: u64) -> &Self {
        let sets = format!("CapEff:\t{effective:016x}\nCapAmb:\t{ambient:016x}");
        self.write("proc/self/status", format!("Uid:\t{id}\t{id}\t{id}\t{id}\n{sets}"))
    }

    fn may_lock(&self, bytes: impl std::fmt::Display) -> &Self {
        self.write("proc/self/limits", format!("Max locked memory   {bytes}   unlimited   bytes"))
    }

    fn forbid(&self, device: &str) -> &Self {
        self.write(device, "forbidden")
    }

    fn facts(&self) -> Facts {
        let may_use = |path: &Path| fs::read(path).unwrap() != b"forbidden\n";
        Facts { root: self.0.path().into(), may_use }
    }

    fn report(&self) -> String {
        survey(&self.facts()).0.iter().map(|finding| format!("{finding}\n")).collect()
    }

    fn commands(&self) -> Vec<String> {
        let report = self.report();
        report.lines().filter(|line| line.starts_with(' ')).map(|line| line.trim().into()).collect()
    }

    /// What a run says of images that have these cards.
    fn refusal(&self, addresses: &[&str]) -> Option<String> {
        let node =
            |(at, card)| format!("node.n{at} = {{ os = 'bareib', passthrough = '{card}' }}\n");
        let text: String = addresses.iter().enumerate().map(node).collect();
        let scenario = Scenario::parse("s", text.as_bytes(), Path::new("")).unwrap();
        let error = check(&self.facts(), &scenario.nodes).err()?;
        assert_eq!(error.exit_status(), 2);
        Some(error.to_string())
    }

    /// The doctor says `text`, and a run is refused with the same words unless the card `is_ready`.
    #[track_caller]
    fn says(&self, text: &str, is_ready: bool) -> &Self {
        assert!(self.report().contains(text), "{}", self.report());
        assert_eq!(survey(&self.facts()).1, is_ready, "{}", self.report());
        assert_eq!(self.refusal(&[CARD]).map(|it| it.contains(text)), (!is_ready).then_some(true));
        self
    }
}

#[test]
fn a_ready_card_passes_every_check() {
    let report = "\
ok     card         0000:03:00.0: ConnectX-3
ok     IOMMU        on, with interrupt remapping
ok     group        7, with no other device
ok     driver       vfio-pci
ok     access       /dev/vfio/vfio, /dev/vfio/7
ok     memlock      any amount of memory may be locked
ok     KVM          /dev/kvm
";
    assert_eq!(MadeUp::ready().says(report, true).report(), report);
}

#[test]
fn a_host_without_a_card_gets_one_note() {
    let host = MadeUp(tempfile::tempdir().unwrap());
    host.device("0000:01:00.0", DRIVE, 1, None);
    host.device("0000:02:00.0", ["0x15b3", "0x1976", "0x060400"], 2, None);
    assert_eq!(
        host.report(),
        "note   card         none on this host; only `passthrough` needs one\n"
    );
    assert!(host.refusal(&[CARD]).unwrap().contains("this host has no device 0000:03:00.0"));
    let refusal = host.refusal(&["1:0.0"]).unwrap();
    assert!(refusal.ends_with("0000:01:00.0 (144d:a808) is not a ConnectX-2 or ConnectX-3 card"));
}

#[test]
fn only_physical_functions_of_the_right_generations_will_do() {
    let host = MadeUp::ready();
    host.write("CARD/device", "0x673c").says("ConnectX-2", true);
    host.write("CARD/sriov_numvfs", "4").says("virtual functions are on (4)", true);
    host.write("CARD/device", "0x1017").says("(15b3:1017) is a Mellanox card of another", false);
    host.write("CARD/device", "0x1004").says("is an SR-IOV virtual function", false);
    host.write("CARD/device", "0x1003").link("CARD/physfn", "../0000:02:00.0");
    host.says("pass that through (0000:02:00.0)", false);
    host.write("CARD/device", "0x11003").says("sysfs does not say what", false);
}

#[test]
fn the_cure_for_the_iommu_depends_on_why_it_is_off() {
    let host = MadeUp::ready();
    host.write("proc/interrupts", " 9: 0 IO-APIC 9-fasteoi acpi").says("remapping is off", false);
    host.write("sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts", "Y");
    host.says("VFIO may do without interrupt remapping", true);
    host.write("CARD/iommu_group/name", "vfio-noiommu").says("turn on VT-d or AMD-Vi", false);
    host.remove("CARD/iommu_group").write("sys/firmware/acpi/tables/DMAR", "");
    host.says("put intel_iommu=on on the kernel's command line", false);
    host.write("usr/sbin/grubby", "").says("sudo grubby --update-kernel=ALL", false);
    host.write("usr/sbin/update-grub", "").says("sudo update-grub", false);
    host.write("sys/firmware/acpi/tables/IVRS", "").says("take amd_iommu=off", false);
}

#[test]
fn a_group_may_hold_bridges_and_idle_devices_and_goes_to_one_node() {
    let host = MadeUp::ready();
    host.device("0000:00:01.0", ["0x8086", "0x0c01", "0x060400"], 7, Some("pcieport"));
    host.device("0000:04:00.0", DRIVE, 7, None).says("7, with 0000:04:00.0 (no driver)\n", true);
    host.device("0000:04:00.0", DRIVE, 7, Some("pci-stub")).says("(pci-stub)", true);
    host.device("0000:04:00.0", DRIVE, 7, Some("nvme"));
    host.says("7 also holds 0000:04:00.0 (nvme): move the card", false);
    assert!(host.commands()[2].ends_with("tee /sys/bus/pci/devices/0000:04:00.0/driver/unbind"));

    host.device("0000:04:00.0", CONNECTX3, 7, Some("vfio-pci"));
    let refusal = host.refusal(&[CARD, "4:0.0"]).unwrap();
    assert!(refusal.contains("node n1 cannot") && refusal.contains("the card of node n0"));
    host.remove("sys/kernel/iommu_groups/7/devices/0000:04:00.0").write("dev/vfio/8", "");
    host.device("0000:04:00.0", CONNECTX3, 8, None);
    assert_eq!(host.refusal(&[CARD, "4:0.0"]), None);
}

#[test]
fn a_fresh_host_gets_its_cures_in_order() {
    let host = MadeUp::ready();
    host.link("CARD/driver", "mlx4_core").may_lock(8 << 20).forbid("dev/kvm");
    host.remove("dev/vfio/7").remove("dev/vfio/vfio").says("mlx4_core has the card", false);
    let cures = [
        "sudo modprobe vfio-pci",
        "echo vfio-pci | sudo tee /sys/bus/pci/devices/0000:03:00.0/driver_override",
        "echo 0000:03:00.0 | sudo tee /sys/bus/pci/devices/0000:03:00.0/driver/unbind",
        "echo 0000:03:00.0 | sudo tee /sys/bus/pci/drivers_probe",
        "sudo modprobe vfio",
        "sudo chown $(id -u) /dev/vfio/7",
        "sudo prlimit --pid $$ --memlock=unlimited",
        "sudo setfacl -m u:$(id -u):rw /dev/kvm",
    ];
    assert_eq!(host.commands(), cures);
    host.user(0, 0, 0).remove("CARD/driver").says("the card is not bound", false);
    assert!(["sudo", "unbind", "chown"].iter().all(|word| !host.report().contains(word)));
}

#[test]
fn both_device_nodes_must_open() {
    MadeUp::ready().forbid("dev/vfio/7").says("this user may not open /dev/vfio/7", false);
    MadeUp::ready().forbid("dev/vfio/vfio").says("sudo chmod 666 /dev/vfio/vfio", false);
}

#[test]
fn locked_memory_is_measured_against_the_node() {
    const IPC_LOCK: u64 = 1 << 14;
    let host = MadeUp::ready();
    host.may_lock(528 << 20).says("528 MiB may be locked, and a node of 512 MiB needs 528", true);
    assert!(!survey(&host.may_lock(144 << 20).facts()).1 && host.refusal(&[CARD]).is_none());
    assert!(host.may_lock(143 << 20).refusal(&[CARD]).unwrap().contains("of 128 MiB needs 144"));
    host.user(1000, IPC_LOCK, 0).says("143 MiB may be locked", false);
    host.user(1000, IPC_LOCK, IPC_LOCK).says("any amount", true);
    host.user(0, !IPC_LOCK, 0).says("143 MiB may be locked", false);
    host.user(0, IPC_LOCK, 0).says("any amount", true);
    host.write("proc/self/uid_map", "0 1000 1").says("143 MiB may be locked", false);
}

#[test]
fn the_display_of_a_node_that_boots_an_iso_is_locked_too() {
    let host = MadeUp::ready();
    host.write("a.iso", "");
    let text = format!("node.a = {{ os = 'custom', iso = 'a.iso', passthrough = '{CARD}' }}");
    let nodes = Scenario::parse("s", text.as_bytes(), host.0.path()).unwrap().nodes;
    let refusal = check(&host.may_lock(543 << 20).facts(), &nodes).unwrap_err().to_string();
    assert!(refusal.contains("a node of 512 MiB needs 544"), "{refusal}");
    check(&host.may_lock(544 << 20).facts(), &nodes).unwrap();
}

#[test]
fn a_node_runs_without_kvm_and_without_a_reset() {
    let host = MadeUp::ready();
    host.remove("CARD/reset").says("the host cannot reset this card", true);
    host.remove("dev/kvm").says("sudo modprobe kvm_intel", true);
    host.write("proc/cpuinfo", "flags : svm").says("sudo modprobe kvm_amd", true);
    host.write("proc/cpuinfo", "flags : fpu").says("turn on VT-x or AMD-V", true);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_text_of_the_host_reaches_a_command_or_the_terminal(
        file in prop::sample::select(vec![
            "CARD/device", "CARD/class", "CARD/sriov_numvfs", "proc/self/status", "proc/self/limits",
        ]),
        link in prop::sample::select(vec!["CARD/driver", "CARD/physfn", "CARD/iommu_group"]),
        content in prop::collection::vec(any::<u8>(), 0..12),
        name in "[ -.0-~\n\x1b]{0,8}",
    ) {
        let (host, name) = (MadeUp::ready(), format!("{name}\n evil"));
        host.write(&format!("CARD/iommu_group/devices/{name}"), "");
        host.write(file, content).link(link, &name);
        prop_assert!(!host.report().contains(|c: char| c.is_control() && c != '\n'));
        prop_assert!(!host.commands().concat().contains("evil"));
    }
}
