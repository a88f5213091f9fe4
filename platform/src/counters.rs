//! Named counters, so that every drop can be reported by its cause.

/// One counter, with what a reader needs to understand it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counter {
    /// The field's name.
    pub name: &'static str,
    /// The field's doc comment, with its lines joined.
    pub description: &'static str,
    /// Whether it counts ordinary work, rather than drops or faults.
    pub is_routine: bool,
    /// The count.
    pub value: u64,
}

impl Counter {
    /// For [`counters!`](crate::counters), which expands in other crates.
    #[doc(hidden)]
    pub fn new(name: &'static str, doc: &'static str, is_routine: bool, value: u64) -> Self {
        Self { name, description: doc.trim_ascii(), is_routine, value }
    }
}

/// Declares a struct of `u64` counters, with `named` and `described` methods that list them.
///
/// A counter counts drops or faults unless it is marked `routine`.
///
/// ```
/// bareib_platform::counters! {
///     /// What the link has seen.
///     pub struct Counters {
///         /// Frames shorter than
///         /// their header.
///         runts,
///         /// Frames received.
///         frames: routine,
///     }
/// }
/// let counters = Counters::default();
/// assert_eq!(counters.named().next(), Some(("runts", 0)));
/// let described: Vec<_> = counters.described().map(|c| (c.description, c.is_routine)).collect();
/// assert_eq!(described, [("Frames shorter than their header.", false), ("Frames received.", true)]);
/// ```
#[macro_export]
macro_rules! counters {
    (@is_routine) => { false };
    (@is_routine routine) => { true };
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident { $($(#[doc = $doc:literal])* $field:ident $(: $kind:ident)?,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        $vis struct $name {
            $($(#[doc = $doc])* $vis $field: u64,)+
        }

        impl $name {
            /// Each counter's name and value.
            $vis fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                self.described().map(|counter| (counter.name, counter.value))
            }

            /// Each counter, with its description.
            $vis fn described(&self) -> impl Iterator<Item = $crate::Counter> + use<> {
                // Only the values are copied, which keeps chains of these small on the stack.
                const FIELDS: &[(&str, &str, bool)] = &[$(
                    (stringify!($field), concat!($($doc),*), $crate::counters!(@is_routine $($kind)?))
                ),+];
                FIELDS.iter().zip([$(self.$field),+]).map(|(&(name, doc, is_routine), value)| {
                    $crate::Counter::new(name, doc, is_routine, value)
                })
            }
        }
    };
}
