//! Pools that releases have made, which every later one must open.
//!
//! A fixture never changes. `xxd -r` turns it into a disk image.

use bareib_simulation::iscsi::Login;
use bareib_simulation::nvme::Command;
use serde_json::json;

use super::{Site, drive};

#[test]
fn a_pool_of_format_1_opens_whole_on_another_drive_and_under_another_name() {
    let mut profile = drive(16);
    profile.serial = "ELSEWHERE".into();
    let mut site = Site::on(profile, "");
    site.settings = "name=store allow=10.0.0.0/24 pool.moved=serial:ELSEWHERE".into();
    for line in include_str!("format-1.xxd").lines() {
        let (offset, digits) = line.split_once(": ").unwrap();
        let offset = u64::from_str_radix(offset, 16).unwrap();
        let mut block = site.contents(offset / 512 * 512, 512);
        let bytes = u128::from_str_radix(&digits.replace(' ', ""), 16).unwrap().to_be_bytes();
        block[offset as usize % 512..][..16].copy_from_slice(&bytes);
        site.overwrite(offset / 512 * 512, &block);
    }
    site.cut_power();

    let keys = ["name", "size_bytes", "uuid", "settings"];
    let volumes = site.list("volume list");
    assert_eq!(
        json!(volumes.iter().map(|it| keys.map(|key| &it[key])).collect::<Vec<_>>()),
        json!([
            ["shared", 2 << 20, "d4101f4e-78c1-4f42-946c-7ff674cc169a", { "allow": "10.0.0.2,fd00::/64", "cache": "writeback" }],
            ["vault", 1 << 20, "78c51e78-c93f-4f96-a82a-ba17ad721813", { "chap": true, "via": "iscsi", "ro": "on" }],
        ])
    );
    assert_eq!(site.read("shared")[..16], *b"kept for ever.\n\0");
    let mut vault = site
        .iscsi(Login { chap: Some(("client", "the-fixtures-secret")), ..Login::to("vault") })
        .unwrap();
    let serial = vault.run(&mut site.world, &[0x12, 1, 0x80, 0, 64, 0], &[], 64).data;
    assert_eq!(String::from_utf8_lossy(&serial[4..]), "78c51e78c93f4f96a82aba17ad721813");
    let mut fenced = site.iscsi(Login::to("shared")).unwrap();
    assert_eq!(fenced.write(&mut site.world, 1, &[1; 512]).status, 0x18);
    let keys = fenced.run(&mut site.world, &[0x5e, 0, 0, 0, 0, 0, 0, 0, 64, 0], &[], 64).data;
    assert_eq!((keys[7], keys[15], keys[23]), (16, 1, 2));
    site.nvme("shared").unwrap().run(&mut site.world, Command::write(1, &[1; 512])).good();
    site.ok("volume grow vault 2M");
}
