//! Matches a bareib node's exports with its `disks`.
//!
//! The image writes only to a namespace that is named by its drive's serial number. A scenario's
//! drives never change places, so the launcher can look that name up for `nvmeN`.

use bareib_node::Settings;
use bareib_platform::NamespaceId;
use bareib_storage::{ExportConfig, Source};

use super::disks::Drive;
use crate::text::at_setting;

/// The words that, applied after `text`, name each writable export's namespace in full.
pub(super) fn by_serial(text: &str, drives: &[Drive]) -> Result<String, String> {
    let mut settings = Settings::default();
    settings.apply(text.as_bytes()).map_err(|cause| cause.to_string())?;
    let mut words = Vec::new();
    for export in settings.storage().exports() {
        let key = format!("export.{}", export.name);
        let value = value(export, drives).map_err(|cause| at_setting(text, &key, cause))?;
        words.extend(value.map(|value| format!("{key}={value}")));
    }
    let words = words.join(" ");
    // Two spellings of one namespace show only now.
    settings.apply(words.as_bytes()).map_err(|cause| cause.to_string())?;
    Ok(words)
}

fn value(export: &ExportConfig, drives: &[Drive]) -> Result<Option<String>, String> {
    let Some(source) = &export.source else { return Ok(None) };
    let lacks = |what| format!("the export `{}` is on {source}, but {what}", export.name);
    let (drive, namespace) = match source {
        Source::Position { drive, namespace } => {
            let known = match drives.len() {
                0 => "the node has no `disks`".to_owned(),
                1 => "the node's only drive is nvme0".to_owned(),
                count => format!("the node's drives are nvme0 to nvme{}", count - 1),
            };
            (drives.get(*drive).ok_or_else(|| lacks(known))?, namespace)
        }
        Source::Serial { serial, namespace } => {
            // A serial number that no drive has is how a scenario tries a drive that has died.
            let drive = drives.iter().find(|drive| drive.serial.eq_ignore_ascii_case(serial));
            let Some(drive) = drive else { return Ok(None) };
            (drive, namespace)
        }
        _ => return Ok(None),
    };
    let (NamespaceId(number), last) = (namespace.unwrap_or(NamespaceId(1)), drive.namespaces.len());
    if number as usize > last {
        return Err(lacks(format!("that drive's last namespace is {last}")));
    }
    if export.is_read_only {
        return Ok(None);
    }
    let serial = &drive.serial;
    let value = quoted(&format!("serial:{serial}/{number}")).filter(|_| !serial.contains(','));
    value.map(Some).ok_or_else(|| {
        lacks(format!(
            "settings cannot spell that drive's serial {serial:?}: give it one without a comma, \
             and with one kind of quotation mark at most"
        ))
    })
}

/// `text` as a setting's value, unless it has both kinds of quotation mark.
pub(crate) fn quoted(text: &str) -> Option<String> {
    let quote = ['"', '\''].into_iter().find(|quote| !text.contains(*quote))?;
    Some(format!("{quote}{text}{quote}"))
}
