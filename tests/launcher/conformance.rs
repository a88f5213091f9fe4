//! libiscsi's `iscsi-test-cu` judges an NVMe export, over two paths through a forwarded port.

use crate::support::{Sandbox, trials, wait_until};

trials!(iscsi_test_cu_finds_no_fault_and_skips_only_what_is_not_offered);

/// The suites and tests that may skip themselves in a run of the whole family.
const MAY_SKIP: &[&str] = &[
    // Commands that are not offered.
    "ExtendedCopy",
    "OrWrite",
    "ReadDefectData10",
    "ReadDefectData12",
    "ReceiveCopyResults",
    "Sanitize",
    "WriteAtomic16",
    // These need a removable medium.
    "PreventAllow",
    "StartStopUnit",
];

/// Tests that skip themselves in that run and are run alone, with their exports. The last two find
/// that the test before them has closed their session.
const ALONE: [(&str, &str); 3] = [
    ("ReadOnly.ReadOnlySBC", "fixed"),
    ("iSCSITMF.LUNResetSimpleAsync", "data"),
    ("iSCSITMF.LogoutDuringIOAsync", "data"),
];

const WRONG_TESTS: [&str; 2] = [
    // It means to send a wrong length, but in libiscsi 1.20 alters every PDU except the command.
    // What it does send is valid and differs from the disk, for which SBC-4, 5.3 demands MISCOMPARE.
    "CompareAndWrite.InvalidDataOutSize",
    // It asks about the second block of a physical block, and wants the answer to start at the next
    // physical block. QEMU fails a copy unless the answer starts at the block that it asked about.
    "GetLBAStatus.UnmapSingle",
];

/// The names of the tests of one run, by outcome.
#[derive(Debug, Default)]
struct Verdicts {
    passed: Vec<String>,
    skipped: Vec<String>,
    failed: Vec<String>,
}

impl Verdicts {
    /// CUnit calls a test that skips itself passed, so its log decides.
    fn parse(output: &str) -> Self {
        let mut verdicts = Self::default();
        let first_word = |text: &str| text.split_whitespace().next().unwrap().to_owned();
        for suite in output.split("\nSuite: ").skip(1) {
            for test in suite.split("  Test: ").skip(1) {
                let mut lines = test.split_once(" ...").unwrap().1.lines();
                let list = match lines.any(|line| line.starts_with("passed")) {
                    false => &mut verdicts.failed,
                    true if test.contains("[SKIPP") => &mut verdicts.skipped,
                    true => &mut verdicts.passed,
                };
                list.push(format!("{}.{}", first_word(suite), first_word(test)));
            }
        }
        verdicts
    }
}

fn iscsi_test_cu_finds_no_fault_and_skips_only_what_is_not_offered() {
    let sandbox = Sandbox::new();
    // The step only keeps the run going.
    let mut run = sandbox.start(&mut sandbox.scenario(
        "host = { ip = '192.168.77.1/24', forward = ['127.0.0.1:0=store:3260'] }
         step = [{ expect = 'never printed', timeout = '10m' }]
         [node.store]
         os = 'bareib'
         args = '''ip=192.168.77.2/24 allow=192.168.77.1/32 chap=tester:twelve-letters
                   export.data=nvme0 export.fixed=nvme1,ro'''
         disks = [{ size = '256M' }, { size = '8M' }]",
    ));
    let address = run.forwarded("store:3260");
    wait_until("the nodes are ready", || run.read("stdout").contains("ready\n"));
    let judge = |tests: &str, export: &str| {
        let target = format!("iqn.2026-12.local.bareib:store.{export}");
        let url = format!("iscsi://tester%twelve-letters@{address}/{target}/0");
        let words = ["iscsi-test-cu", "--dataloss", "--test", tests, &url, &url];
        let output = sandbox.tool("libiscsi-bin", &words).prints("Run Summary").stdout;
        // The read-only test tries this command among the others, and carries on.
        let optional = "[SKIPPED] ORWRITE is not implemented";
        let output = if export == "fixed" { output.replace(optional, "") } else { output };
        let verdicts = Verdicts::parse(&output);
        let failed = &verdicts.failed;
        assert!(
            failed.iter().all(|test| WRONG_TESTS.contains(&&**test)),
            "{output}\nfailed: {failed:?}"
        );
        verdicts
    };

    let Verdicts { passed, mut skipped, .. } = judge("ALL", "data");
    println!("{} passed, {} skipped", passed.len(), skipped.len());
    assert!(passed.len() >= 180, "only {} passed", passed.len());
    skipped.retain(|test| !MAY_SKIP.contains(&test.split('.').next().unwrap()));
    skipped.retain(|test| ALONE.iter().all(|(alone, _)| alone != test));
    assert!(skipped.is_empty(), "skipped: {skipped:?}");
    for (test, export) in ALONE {
        assert_eq!(judge(&format!("ALL.{test}"), export).passed, [test]);
    }
}
