//! Every setting: its name, what it takes, and where that goes.

use bareib_sockets::AllowList;

use super::{Idle, NodeSettings, Problem};

/// A setting that is kept in a `T`.
pub struct Key<T> {
    /// What stands before the `=`, in any case.
    pub name: &'static str,
    /// Completes the sentence "expected ...".
    pub expected: &'static str,
    /// Takes a value, which is not empty, or gives `None` to refuse it.
    pub set: fn(&mut T, &str) -> Option<()>,
}

impl<T> Key<T> {
    /// A setting that is `on` or `off`, and whose value goes to [`parse_switch`].
    pub const fn switch(name: &'static str, set: fn(&mut T, &str) -> Option<()>) -> Self {
        Self { name, expected: "on or off", set }
    }

    /// A setting like `allow`, whose value goes to [`AllowList::parse`].
    pub const fn subnets(name: &'static str, set: fn(&mut T, &str) -> Option<()>) -> Self {
        Self { name, expected: AllowList::EXPECTED, set }
    }

    pub(super) fn is_called(&self, typed: &str) -> bool {
        self.name.eq_ignore_ascii_case(typed)
    }

    pub(super) fn apply(
        &self,
        target: &mut T,
        typed: &str,
        value: Option<&str>,
    ) -> Result<(), Problem> {
        apply(typed, value, self.expected, &mut |value| (self.set)(target, value))
    }
}

/// Gives `set` the value of the key that was `typed`, and says what is wrong if that is refused.
pub(super) fn apply(
    typed: &str,
    value: Option<&str>,
    expected: &'static str,
    set: &mut dyn FnMut(&str) -> Option<()>,
) -> Result<(), Problem> {
    let value = value.filter(|it| !it.is_empty());
    let value = value.ok_or_else(|| Problem::NoValue(typed.into(), expected))?;
    let names_chap =
        |text: &str| text.as_bytes().windows(4).any(|it| it.eq_ignore_ascii_case(b"chap"));
    // A forgotten NAME makes `export.chap` the key of a source, and a comma in place of a space
    // runs the next setting into this value.
    let may_be_secret = super::exports::is_secret(typed)
        || names_chap(typed)
        || value.contains('=')
        || names_chap(value)
        || value.contains("DHHC-");
    set(value).ok_or_else(|| match may_be_secret {
        true => Problem::BadSecret(typed.into(), expected),
        false => Problem::BadValue(typed.into(), value.into(), expected),
    })
}

pub(super) const KEYS: [Key<NodeSettings>; 4] = [
    Key {
        name: "allow",
        expected: AllowList::EXPECTED,
        set: |settings, value| AllowList::parse(value).map(|it| settings.allow = Some(it)),
    },
    Key {
        name: "name",
        expected: "1 to 64 bytes of text without control characters",
        set: |settings, value| {
            settings.name = value.try_into().ok()?;
            (!value.contains(char::is_control)).then_some(())
        },
    },
    Key {
        name: "nodelay",
        expected: "on or off",
        set: |settings, value| parse_switch(value).map(|it| settings.nodelay = it),
    },
    Key {
        name: "idle",
        expected: "halt or poll",
        set: |settings, value| {
            choose(value, &[("halt", Idle::Halt), ("poll", Idle::Poll)])
                .map(|it| settings.idle = it)
        },
    },
];

pub(super) fn choose<T: Copy>(value: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)).map(|&(_, choice)| choice)
}

/// Reads `on`, `yes`, `true` or `1`, or `off`, `no`, `false` or `0`, in any case.
pub fn parse_switch(value: &str) -> Option<bool> {
    let is_among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(value));
    let is_on = is_among(["on", "yes", "true", "1"]);
    (is_on || is_among(["off", "no", "false", "0"])).then_some(is_on)
}
