//! `bareib doctor`. It fetches nothing and changes nothing.

use rustix::fs::{Access, access};

use crate::error::{Cannot, Error, Result};
use crate::host::cache::Cache;
use crate::host::facts::Facts;
use crate::host::finding::Verdict;
use crate::host::linux::System;
use crate::host::qemu::{Purpose, Qemu};
use crate::host::tree::DEFAULT_SUITE;
use crate::host::{apt, ovmf};
use crate::passthrough;
use crate::stdio::print;

pub(crate) fn doctor() -> Result<()> {
    let cache = Cache::locate()?;
    // Every line is shown, so none of these may be skipped.
    let needs = [
        show("cache", writable(&cache)),
        show("apt", programs()),
        show("mirror", apt::mirror().map(|mirror| apt::without_password(&mirror))),
        show("keyring", apt::keyring().map(|path| path.display().to_string())),
    ];
    let to_fetch = || match needs.contains(&false) {
        false => Ok("not fetched yet; the first run that needs it does that".to_owned()),
        true => Err(Error::Setup("not fetched, and cannot be without the above".into())),
    };

    if let Some(qemu) = Qemu::on_path()
        && let Err(mut reason) = qemu.check(Purpose::Any)
    {
        if qemu.check(Purpose::Passthrough).is_ok() {
            reason += " for emulated cards; it will do for real ones";
        }
        print(format!("{}\n", Verdict::Note.on("host's QEMU", reason)));
    }
    let can_boot = match Qemu::at_hand(&cache, Purpose::Any) {
        Ok(Some(qemu)) => {
            show("QEMU", qemu.version().map(|version| format!("{version} ({qemu})")))
                & show("accelerator", accelerator(&qemu))
        }
        Ok(None) => show("QEMU", to_fetch()),
        Err(error) => show("QEMU", Err(error)),
    };
    let linux = cache.get(&System::entry_name(DEFAULT_SUITE));
    let linux = linux.map(|entry| format!("Debian {DEFAULT_SUITE} ({})", entry.display()));
    show("linux nodes", linux.map_or_else(to_fetch, Ok));
    let firmware = ovmf::at_hand(&cache).map(|file| file.display().to_string());
    show("OVMF", firmware.map_or_else(to_fetch, Ok));

    let (cards, has_ready_card) = passthrough::survey(&Facts::of_this_host());
    cards.iter().for_each(|finding| print(format!("{finding}\n")));
    let can_pass_through = || {
        let qemu = Qemu::at_hand(&cache, Purpose::Passthrough).ok().flatten();
        qemu.is_some_and(|qemu| accelerator(&qemu).is_ok())
    };
    if can_boot || (has_ready_card && can_pass_through()) {
        return Ok(());
    }
    Err(Error::Setup(
        "no guest can boot here: see the lines above, or install QEMU 10.1 or later".into(),
    ))
}

/// Prints a finding, and returns whether it is good.
fn show(topic: &'static str, outcome: Result<String>) -> bool {
    let finding = match outcome {
        Ok(detail) => Verdict::Ok.on(topic, detail),
        Err(lack) => Verdict::Lacks.on(topic, lack),
    };
    print(format!("{finding}\n"));
    !finding.is_lack()
}

fn writable(cache: &Cache) -> Result<String> {
    let root = cache.root();
    let existing = root.ancestors().find(|folder| folder.exists()).unwrap_or(root);
    access(existing.join("."), Access::WRITE_OK)
        .cannot(format_args!("write to {} (BAREIB_CACHE moves it)", root.display()))?;
    Ok(root.display().to_string())
}

fn programs() -> Result<String> {
    apt::check_programs().map(|()| apt::PROGRAMS.join(", "))
}

fn accelerator(qemu: &Qemu) -> Result<String> {
    let (accelerator, reason) = qemu.accelerator()?;
    if qemu.runs_firmware(accelerator) {
        return Ok(format!("{accelerator} ({reason})"));
    }
    Err(Error::Setup(format!("a trial guest did not run under {accelerator} ({reason})")))
}
