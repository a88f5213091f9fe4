//! Named counters, so that every drop can be reported by its cause.

/// Declares a struct of `u64` counters with a `named` method that lists them.
///
/// ```
/// bareib_platform::counters! {
///     /// What the link has seen.
///     pub struct Counters {
///         /// Frames shorter than their header.
///         runts,
///     }
/// }
/// let counters = Counters::default();
/// assert_eq!(counters.named().next(), Some(("runts", 0)));
/// ```
#[macro_export]
macro_rules! counters {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($(#[$doc:meta])* $field:ident,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        $vis struct $name {
            $($(#[$doc])* $vis $field: u64,)+
        }

        impl $name {
            /// Each counter's name and value.
            $vis fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($field), self.$field)),+].into_iter()
            }
        }
    };
}
