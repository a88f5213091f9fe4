//! An NVMe case of `bareib bench --native` alone, for a profiler. It needs no build of the image.
//!
//!     cargo run --release -p bareib-native --example nvme_cycles -- tcp write

use bareib_native::{Disk, DiskSlice, Error, Load};

const SLICES: usize = 301;

fn main() -> Result<(), Error> {
    let has = |word: &str| std::env::args().any(|it| it == word);
    let bytes = if has("tcp") { 128 << 10 } else { 4 << 10 };
    let mut disk = Disk::start("", Load { is_rdma: !has("tcp"), is_write: has("write"), bytes })?;
    let mut slices = (0..SLICES).map(|_| disk.slice()).collect::<Result<Vec<_>, _>>()?;
    slices.sort_by(|one, other| one.cycles.total_cmp(&other.cycles));
    let DiskSlice { cycles, register_accesses, floors: [apart, fused], .. } = slices[SLICES / 2];
    let floors = cycles / bytes as f64 / apart.min(fused);
    println!(
        "{cycles:.0} cycles, {floors:.2} floors and {register_accesses:.2} register accesses a request"
    );
    Ok(())
}
