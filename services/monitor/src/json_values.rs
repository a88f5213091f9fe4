//! Values that display as JSON.

use core::fmt::{Display, Write, from_fn};

use crate::text::{escaped, write_joined};

/// A JSON object with fixed keys, whose values display as JSON.
macro_rules! object {
    ($first_key:ident: $first:expr $(, $key:ident: $value:expr)* $(,)?) => {
        core::fmt::from_fn(move |f| {
            write!(f, concat!("{{\"", stringify!($first_key), "\":{}"), $first)?;
            $(write!(f, concat!(",\"", stringify!($key), "\":{}"), $value)?;)*
            f.write_str("}")
        })
    };
}

pub(crate) use object;

pub(crate) fn string(text: impl Display) -> impl Display {
    // Markup is escaped too, so the document stays harmless if someone pastes it into a page.
    let text = escaped(text, |character, f| match character {
        '"' | '\\' => write!(f, "\\{character}"),
        '\0'..' ' | '<' | '>' | '&' => write!(f, "\\u{:04x}", u32::from(character)),
        _ => f.write_char(character),
    });
    from_fn(move |f| write!(f, "\"{text}\""))
}

pub(crate) fn nullable(value: Option<impl Display>) -> impl Display {
    from_fn(move |f| match &value {
        Some(value) => value.fmt(f),
        None => f.write_str("null"),
    })
}

pub(crate) fn array<I: Iterator<Item: Display>>(items: impl Fn() -> I) -> impl Display {
    enclosed('[', items, ']')
}

/// An object with a number for each name.
pub(crate) fn numbers<I: Iterator<Item = (&'static str, u64)>>(
    pairs: impl Fn() -> I,
) -> impl Display {
    let member = |(name, value)| from_fn(move |f| write!(f, "{}:{value}", string(name)));
    enclosed('{', move || pairs().map(member), '}')
}

pub(crate) fn enclosed<I>(open: char, items: impl Fn() -> I, close: char) -> impl Display
where
    I: Iterator<Item: Display>,
{
    from_fn(move |f| {
        f.write_char(open)?;
        write_joined(f, ',', items())?;
        f.write_char(close)
    })
}
