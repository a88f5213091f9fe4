//! An image's settings, as far as the launcher can know them.

use bareib_runtime::{Context, Key, Next, Service, SettingsError, Setup, StartError};
use bareib_ssh::{Ssh, SshSettings};

/// The settings of the machine, the link, the exports and SSH. Those of other services are left out.
pub(crate) type Common = bareib_runtime::Settings<AnyService>;

/// Stands for an image's services, of which the launcher knows only that they may use disks, and
/// need a host key.
pub(crate) struct AnyService;

impl Service for AnyService {
    type Settings = SshSettings;

    const KEYS: &'static [Key<SshSettings>] = Ssh::KEYS;
    const USES_DISKS: bool = true;

    fn start(_: &SshSettings, _: &mut Setup<'_>) -> Result<Self, StartError> {
        Ok(Self)
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Next {
        Next::Idle
    }
}

/// Reads `text`, and passes over the keys that may be a service's.
pub(crate) fn common(text: &str) -> Result<Common, SettingsError> {
    let mut settings = Common::default();
    settings.apply_known(text.as_bytes()).map(|()| settings)
}

/// The same, but a text for the stock image must suit its services too. An application checks its
/// own keys when it boots.
pub(crate) fn check(text: &str, is_stock: bool) -> Result<Common, SettingsError> {
    if is_stock {
        bareib_node::Settings::default().apply(text.as_bytes())?;
    }
    common(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_may_have_keys_of_its_own_but_no_bad_address() {
        let text = "greeting='ip=x y' ip=10.0.0.1/24 http=8080";
        assert_eq!(check(text, false).unwrap().ip(), Some([10, 0, 0, 1].into()));
        assert!(check(text, true).unwrap_err().to_string().starts_with("unknown setting"));
        assert!(check("greeting=hi ip=10.0.0/24", false).is_err());
        let split = check("chap=user:first second-half", false).unwrap_err().to_string();
        assert!(!split.contains("second-half"), "{split}");
    }
}
