//! What a guest's QEMU sends, on its way to the thread that runs the scenario.

use std::io::Read;
use std::sync::mpsc::SyncSender;

/// Something that a guest sent. No bytes means that the stream has closed.
pub(crate) struct Output {
    pub(crate) guest: usize,
    pub(super) stream: Stream,
    pub(super) bytes: Vec<u8>,
}

impl Output {
    /// The bytes, if they are from the serial port.
    pub(crate) fn serial_bytes(&self) -> Option<&[u8]> {
        matches!(self.stream, Stream::Serial).then_some(&self.bytes)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Stream {
    Serial,
    AgentLog,
    /// On the channel with this number.
    AgentReplies(usize),
    Qemu,
}

/// Sends all that comes from `source` to `outputs`, until either closes.
pub(super) fn forward(
    mut source: impl Read + Send + 'static,
    guest: usize,
    stream: Stream,
    outputs: SyncSender<Output>,
) {
    std::thread::spawn(move || {
        let mut buffer = [0; 16 << 10];
        loop {
            let length = match source.read(&mut buffer) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                result => result.unwrap_or(0),
            };
            let output = Output { guest, stream, bytes: buffer[..length].to_vec() };
            if outputs.send(output).is_err() || length == 0 {
                return;
            }
        }
    });
}
