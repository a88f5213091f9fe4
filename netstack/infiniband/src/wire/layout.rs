//! Turns a table of bit positions into a typed value with a parser and an emitter.

/// A value that occupies `bits` bits of a big-endian layout. Bit 0 is the top bit of byte 0.
pub trait Field {
    /// Extracts the value.
    fn read(bytes: &[u8], first_bit: usize, bits: usize) -> Self;
    /// Stores the value, cut to `bits`, into bits that are still zero.
    fn write(&self, bytes: &mut [u8], first_bit: usize, bits: usize);
}

impl Field for u64 {
    #[inline(always)]
    fn read(bytes: &[u8], first_bit: usize, bits: usize) -> Self {
        let end_bit = first_bit + bits;
        let covering = &bytes[first_bit / 8..end_bit.div_ceil(8)];
        let mut word = [0; 8];
        word[8 - covering.len()..].copy_from_slice(covering);
        u64::from_be_bytes(word) >> (end_bit.wrapping_neg() % 8) & (u64::MAX >> (64 - bits))
    }

    #[inline(always)]
    fn write(&self, bytes: &mut [u8], first_bit: usize, bits: usize) {
        let end_bit = first_bit + bits;
        let covering = &mut bytes[first_bit / 8..end_bit.div_ceil(8)];
        let field = (self & (u64::MAX >> (64 - bits))) << (end_bit.wrapping_neg() % 8);
        // As one word and not byte by byte, which a build for size would leave as a loop.
        let (mut word, start) = ([0; 8], 8 - covering.len());
        word[start..].copy_from_slice(covering);
        covering.copy_from_slice(&(u64::from_be_bytes(word) | field).to_be_bytes()[start..]);
    }
}

macro_rules! narrow_field {
    ($($type:ty => $narrow:expr,)+) => {$(
        impl Field for $type {
            #[inline(always)]
            fn read(bytes: &[u8], first_bit: usize, bits: usize) -> Self {
                $narrow(u64::read(bytes, first_bit, bits))
            }

            #[inline(always)]
            fn write(&self, bytes: &mut [u8], first_bit: usize, bits: usize) {
                u64::from(*self).write(bytes, first_bit, bits);
            }
        }
    )+};
}

narrow_field! {
    bool => |value| value != 0,
    u8 => |value| value as u8,
    u16 => |value| value as u16,
    u32 => |value| value as u32,
}

impl<const N: usize> Field for [u8; N] {
    #[inline]
    fn read(bytes: &[u8], first_bit: usize, bits: usize) -> Self {
        let mut value = [0; N];
        value.copy_from_slice(&bytes[first_bit / 8..][..bits / 8]);
        value
    }

    #[inline]
    fn write(&self, bytes: &mut [u8], first_bit: usize, bits: usize) {
        bytes[first_bit / 8..][..bits / 8].copy_from_slice(self);
    }
}

/// Declares newtypes for numbers on the wire. Unlike an enum, each can hold a value that has no name.
#[doc(hidden)]
#[macro_export]
macro_rules! wire_code {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident($inner:ty) { $($(#[$doc:meta])* $known:ident = $value:expr,)* }
    )+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis struct $name($vis $inner);

        impl $name {
            $($(#[$doc])* $vis const $known: Self = Self($value);)*
        }

        impl $crate::wire::Field for $name {
            #[inline(always)]
            fn read(bytes: &[u8], first_bit: usize, bits: usize) -> Self {
                Self($crate::wire::Field::read(bytes, first_bit, bits))
            }

            #[inline(always)]
            fn write(&self, bytes: &mut [u8], first_bit: usize, bits: usize) {
                $crate::wire::Field::write(&self.0, bytes, first_bit, bits);
            }
        }
    )+};
}

/// Declares layouts. Each field is `name: Type = (byte, bit within it from the top, width in bits)`.
///
/// A field that overlaps the one before it, or runs past the end, does not compile.
#[doc(hidden)]
#[macro_export]
macro_rules! wire_struct {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident[$bytes:expr] {
            $($(#[$doc:meta])* $field:ident: $type:ty = ($byte:expr, $bit:expr, $bits:expr),)+
        }
    )+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis struct $name {
            $(
                $(#[$doc])*
                #[doc = concat!("At byte ", $byte, ", bit ", $bit, ".")]
                $vis $field: $type,
            )+
        }

        const _: () = {
            let mut end_bit = 0;
            $(
                assert!($byte * 8 + $bit >= end_bit, "fields overlap");
                assert!($bits <= 8 * size_of::<$type>(), "a field is wider than its type");
                end_bit = $byte * 8 + $bit + $bits;
            )+
            assert!(end_bit <= $bytes * 8, "a field runs past the end");
        };

        impl $name {
            /// The size on the wire.
            $vis const BYTES: usize = $bytes;

            /// Reads the value. Reserved bits are ignored.
            #[inline]
            $vis fn from_bytes(bytes: &[u8; $bytes]) -> Self {
                Self { $($field: $crate::wire::Field::read(bytes, $byte * 8 + $bit, $bits),)+ }
            }

            /// Reads the value from the start of `bytes`, if they are enough.
            #[inline]
            $vis fn parse(bytes: &[u8]) -> Option<Self> {
                bytes.first_chunk().map(Self::from_bytes)
            }

            /// The bytes on the wire, with reserved bits zero.
            #[inline]
            $vis fn to_bytes(self) -> [u8; $bytes] {
                let mut bytes = [0; $bytes];
                $($crate::wire::Field::write(&self.$field, &mut bytes, $byte * 8 + $bit, $bits);)+
                bytes
            }
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                Self::from_bytes(&[0; $bytes])
            }
        }
    )+};
}
