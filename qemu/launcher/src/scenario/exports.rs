//! Matches a bareib node's exports with its `disks`, and tells the image what it must know of them.
//!
//! The image writes only to a namespace that is named by its drive's serial number. A scenario's
//! drives never change places, so the launcher can look that name up for `nvmeN`.

use bareib_platform::NamespaceId;
use bareib_storage::{Access, ExportConfig, Source};

use super::disks::Drive;
use crate::settings;
use crate::text::at_setting;

/// The words to apply after `text`, for each writable export that is on one of `drives`.
pub(crate) fn overrides(text: &str, drives: &[Drive]) -> Result<String, String> {
    let mut settings = settings::common(text).map_err(|cause| cause.to_string())?;
    let (storage, mut words) = (settings.storage(), Vec::new());
    for export in storage.exports() {
        let key = format!("export.{}", export.name);
        let own = words_for(&key, export, &storage.access, drives);
        words.extend(own.map_err(|cause| at_setting(text, &key, cause))?);
    }
    let is_writable = drives.iter().flat_map(|it| &it.namespaces).all(|it| !it.is_read_only);
    if !storage.pools().is_empty()
        && storage.access.write_fault_is_no_space.is_none()
        && is_writable
    {
        // For volumes, which the settings do not name.
        words.push("write-fault=no-space".into());
    }
    let words = words.join(" ");
    // Two spellings of one namespace show only now.
    settings.apply(words.as_bytes()).map_err(|cause| cause.to_string())?;
    Ok(words)
}

/// Fails unless an image that gets `text` and no overrides, as an ISO does, can serve its exports.
pub(super) fn check_unaided(text: &str, drives: &[Drive]) -> Result<(), String> {
    let settings = settings::common(text).map_err(|cause| cause.to_string())?;
    settings.storage().exports().iter().try_for_each(|export| {
        let key = format!("export.{}", export.name);
        check_source(&key, export, drives).map_err(|cause| at_setting(text, &key, cause))
    })
}

fn check_source(key: &str, export: &ExportConfig, drives: &[Drive]) -> Result<(), String> {
    let place = locate(export, drives);
    let Some(source @ Source::Position { drive, namespace }) = &export.source else {
        return place.map(drop);
    };
    let cause = match place {
        Ok(_) if export.is_read_only => return Ok(()),
        Ok(_) => format!("the export `{}` is writable, so it cannot be on {source}", export.name),
        Err(cause) if drives.get(*drive).is_some() => return Err(cause),
        Err(cause) => cause,
    };
    let serial = drives.get(*drive).map_or("DATA", |drive| &drive.serial);
    let number = namespace.map_or(1, |NamespaceId(number)| number);
    let value = format!("serial:{serial}/{number}{}", if export.is_read_only { ",ro" } else { "" });
    let value = quoted(&value).filter(|_| value.contains(' ')).unwrap_or(value);
    Err(format!(
        "{cause}; make the ISO with `{key}={value}`, and give its drive in `disks` the key \
         `serial = {serial:?}`"
    ))
}

fn words_for(
    key: &str,
    export: &ExportConfig,
    common: &Access,
    drives: &[Drive],
) -> Result<Vec<String>, String> {
    let place = locate(export, drives)?.filter(|_| !export.is_read_only);
    let Some((Drive { serial, namespaces }, number)) = place else { return Ok(Vec::new()) };
    let source = quoted(&format!("serial:{serial}/{number}")).ok_or_else(|| {
        format!("settings cannot spell the serial {serial:?}: it has both kinds of quotation mark")
    })?;
    let (mut words, namespace) = (vec![format!("{key}={source}")], &namespaces[number - 1]);
    let choice = export.access.write_fault_is_no_space.or(common.write_fault_is_no_space);
    if choice.is_none() && !namespace.is_read_only {
        // It reports every failed write as a Write Fault, and a full host disk is the usual cause.
        words.push(format!("{key}.write-fault=no-space"));
    }
    Ok(words)
}

/// The drive that an export is on, and the number of its namespace.
fn locate<'a>(
    export: &ExportConfig,
    drives: &'a [Drive],
) -> Result<Option<(&'a Drive, usize)>, String> {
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
    let number = namespace.map_or(1, |NamespaceId(number)| number as usize);
    match drive.namespaces.len() {
        last if number > last => Err(lacks(format!("that drive's last namespace is {last}"))),
        _ => Ok(Some((drive, number))),
    }
}

/// `text` as a setting's value, unless it has both kinds of quotation mark.
pub(crate) fn quoted(text: &str) -> Option<String> {
    let quote = ['"', '\''].into_iter().find(|quote| !text.contains(*quote))?;
    Some(format!("{quote}{text}{quote}"))
}
