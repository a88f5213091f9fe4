//! QEMU's monitor, spoken to in QMP.

use std::io::{BufRead, BufReader, Error, ErrorKind, Result, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::{Value, json};

/// It answers at once, unless QEMU hangs.
const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Monitor {
    stream: BufReader<UnixStream>,
    has_negotiated: bool,
}

impl Monitor {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self { stream: BufReader::new(stream), has_negotiated: false }
    }

    /// Sets a drive's Critical Warning field. The drive reports each new bit as an event.
    pub(crate) fn set_drive_warnings(&mut self, drive: usize, bits: u8) -> Result<()> {
        if !std::mem::replace(&mut self.has_negotiated, true) {
            self.stream.get_ref().set_read_timeout(Some(TIMEOUT))?;
            self.execute("qmp_capabilities", json!({}))?;
        }
        let (path, property) =
            (format!("/machine/peripheral/nvme{drive}"), "smart_critical_warning");
        self.execute("qom-set", json!({ "path": path, "property": property, "value": bits }))
    }

    fn execute(&mut self, command: &str, arguments: Value) -> Result<()> {
        writeln!(
            self.stream.get_mut(),
            "{}",
            json!({ "execute": command, "arguments": arguments })
        )?;
        // The greeting and events come in between.
        for line in (&mut self.stream).lines() {
            let message: Value = serde_json::from_str(&line?)?;
            if let Some(cause) = message["error"]["desc"].as_str() {
                return Err(Error::other(format!("QEMU refuses: {cause}")));
            } else if message.get("return").is_some() {
                return Ok(());
            }
        }
        Err(Error::new(ErrorKind::UnexpectedEof, "QEMU has ended"))
    }
}
