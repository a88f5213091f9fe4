//! A volume's settings, as they are typed in a command.

use bareib_storage::{Access, Transports, VolumeSettings};

use super::exports::{ACCESS_KEYS, VIA};
use super::reader::Reader;
use super::{Problem, SettingsError, Target, keys, parse_switch};
use crate::spelling::Suggestion;

/// Applies the `KEY=VALUE` words in `text`, with the syntax of a settings file, over `settings`.
///
/// The keys are those of `export.NAME.KEY`, and `ro`. The value `default` leaves one to the node.
pub fn apply_to_volume(
    mut settings: VolumeSettings,
    text: &str,
) -> Result<VolumeSettings, SettingsError> {
    Reader::new(text.as_bytes()).read(&mut settings).map(|()| settings)
}

fn names() -> impl Iterator<Item = &'static str> {
    ACCESS_KEYS.iter().map(|key| key.name).chain([VIA.name])
}

impl Target for VolumeSettings {
    /// Not `ro`, which can stand without a value.
    fn has_key(&self, key: &str) -> bool {
        names().any(|name| name.eq_ignore_ascii_case(key))
    }

    fn set(&mut self, typed: &str, value: Option<&str>) -> Result<(), Problem> {
        let unknown = || Problem::UnknownKey(typed.into(), Suggestion::among(typed, names()));
        let mut known = names().chain(["ro"]);
        let name = known.find(|name| name.eq_ignore_ascii_case(typed)).ok_or_else(unknown)?;
        let mut kept = value;
        if value.is_some_and(|it| it.eq_ignore_ascii_case("default")) {
            kept = None;
        } else if let Some(key) = ACCESS_KEYS.iter().find(|key| key.name == name) {
            key.apply(&mut Access::default(), typed, value)?;
        } else if name == VIA.name {
            keys::apply(typed, value, VIA.expected, &mut |it| Transports::parse(it).map(drop))?;
        } else {
            keys::apply(typed, value.or(Some("on")), "on or off", &mut |it| {
                parse_switch(it).map(|is_on| kept = is_on.then_some("on"))
            })?;
        }
        VolumeSettings::set(self, name, kept).ok_or(Problem::VolumeTooLong)
    }
}
