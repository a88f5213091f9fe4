//! Which blocks are said to hold no data.

use bareib_platform::Lba;
use bareib_storage::Operation;

use crate::rig::{BLOCK, BLOCKS, Rig, config, drive, extent, write};

/// For each block, whether it is said to be a hole.
fn map(rig: &Rig) -> Vec<bool> {
    let mut holes = Vec::new();
    while let Some(run) = rig.storage.exports()[0].allocation(Lba(holes.len() as u64)) {
        assert!(run.blocks > 0);
        holes.resize(holes.len() + run.blocks as usize, run.is_hole);
    }
    holes
}

#[test]
fn a_drive_is_never_said_to_have_a_hole() {
    let mut rig = Rig::new(&config(&["serial:S/1"]), [drive("S")]);
    let client = rig.attach(0).unwrap();
    rig.run(&client, Operation::Deallocate(extent(0, BLOCKS)), &[]).unwrap();
    assert_eq!(map(&rig), [false; BLOCKS as usize]);
}

#[test]
fn the_holes_of_a_ram_disk_are_the_whole_pages_that_were_never_written_or_were_given_up() {
    // Its pages do not fill the last word of the map.
    const PAGES: usize = 200;
    let mut rig = Rig::new(&config(&["ram:800K"]), []);
    let client = rig.attach(0).unwrap();
    let (mut random, mut pages) = (fastrand::Rng::with_seed(1), [true; PAGES]);
    for _ in 0..500 {
        assert_eq!(map(&rig), pages.map(|is_hole| [is_hole; 8]).concat());
        let blocks = random.usize(1..=256);
        let start = random.usize(..=8 * PAGES - blocks);
        let (extent, kind) = (extent(start as u64, blocks as u64), random.u8(..4));
        let operation = match kind {
            0 => write(extent.start.0, extent.blocks),
            1 | 2 => Operation::WriteZeroes { extent, fua: false, may_deallocate: kind == 2 },
            _ => Operation::Deallocate(extent),
        };
        rig.run(&client, operation, &vec![1; blocks * BLOCK]).unwrap();
        match kind {
            0 | 1 => pages[start / 8..(start + blocks).div_ceil(8)].fill(false),
            _ => (start.div_ceil(8)..(start + blocks) / 8).for_each(|page| pages[page] = true),
        }
    }
}
