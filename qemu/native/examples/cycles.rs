//! The stream of `bareib bench --native` alone, for a profiler. It needs no build of the image.
//!
//!     cargo run --release -p bareib-native --example cycles -- mode=datagram lso=off

use bareib_native::{Error, Slice, Stream};

const SLICES: usize = 301;

fn main() -> Result<(), Error> {
    let settings = std::env::args().skip(1).collect::<Vec<_>>().join(" ");
    let mut stream = Stream::start(&[&settings])?;
    let slices = (0..SLICES).map(|_| stream.slice()).collect::<Result<Vec<_>, _>>()?;
    let median = |figure: &dyn Fn(&Slice) -> f64| {
        let mut figures: Vec<_> = slices.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[SLICES / 2]
    };
    let [apart, fused] = [0, 1].map(|way| median(&|it| it.floors[way]));
    let packet_bytes = median(&|it| it.bytes as f64 / it.packets as f64);
    println!("floor     {apart:.3} cycles/byte apart, {fused:.3} fused");
    let show = |name, cycles: fn(&Slice) -> u64| {
        let each = median(&|it| cycles(it) as f64 / it.bytes as f64);
        let (packet, ratio) = (each * packet_bytes, each / apart.min(fused));
        println!("{name:<10}{each:.3} cycles/byte, {packet:.0} a packet, {ratio:.2} floors");
    };
    show("sender", |it| it.sender_cycles);
    show("receiver", |it| it.receiver_cycles);
    show("copying", |it| it.copying_receiver_cycles);
    show("model", |it| it.model_cycles);
    let accesses = median(&|it| it.register_accesses as f64 / it.bytes as f64) * 1048576.0;
    println!("{packet_bytes:.0} bytes a packet, {accesses:.1} register accesses a MiB");
    Ok(())
}
