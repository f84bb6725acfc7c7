//! The encoding of a record in a [`Table`](super::table::Table): its fields in order, with no tags.
//!
//! Only the process that wrote these bytes reads them. It decodes each record about ten times,
//! which with CBOR took a tenth of an audit's time.

use cedulon_books::FilePosition;
use cedulon_core::format::Hash;

pub(in crate::audit) trait Record: Default {
    fn write(&self, out: &mut Vec<u8>);

    /// Decodes one record from the start of `bytes`, and advances `bytes` past it.
    fn read(bytes: &mut &[u8]) -> Option<Self>;
}

/// Implements [`Record`] for a struct. Omitting a field is a compile error.
macro_rules! record {
    ($name:ty { $($field:tt),* }) => {
        impl $crate::audit::records::encoding::Record for $name {
            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                $($crate::audit::records::encoding::Record::write(&self.$field, out);)*
            }

            #[inline]
            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::audit::records::encoding::Record::read(bytes)?),* })
            }
        }
    };
}
pub(super) use record;

/// Implements [`Record`] for a type by converting it to and from another `Record` type.
macro_rules! record_as {
    ($name:ty => $other:ty, $to:expr, $from:expr) => {
        impl $crate::audit::records::encoding::Record for $name {
            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                <$other as $crate::audit::records::encoding::Record>::write(&$to(*self), out);
            }

            #[inline]
            fn read(bytes: &mut &[u8]) -> Option<Self> {
                <$other as $crate::audit::records::encoding::Record>::read(bytes).map($from)
            }
        }
    };
}
pub(super) use record_as;

record!(Hash { 0 });
record_as!(u8 => [u8; 1], u8::to_le_bytes, u8::from_le_bytes);
record_as!(u16 => [u8; 2], u16::to_le_bytes, u16::from_le_bytes);
record_as!(u32 => [u8; 4], u32::to_le_bytes, u32::from_le_bytes);
record_as!(u64 => [u8; 8], u64::to_le_bytes, u64::from_le_bytes);
record_as!(bool => u8, u8::from, |byte| byte != 0);
record_as!(
    FilePosition => (u8, u64),
    |position| match position {
        Self::Byte(offset) => (0, offset),
        Self::Line(line, number) => (1, u64::from(line) << 32 | u64::from(number)),
        Self::Object(number) => (2, u64::from(number)),
        Self::Unknown => (3, 0),
    },
    |(kind, value)| match kind {
        0 => Self::Byte(value),
        1 => Self::Line((value >> 32) as u32, value as u32),
        2 => Self::Object(value as u32),
        _ => Self::Unknown,
    }
);

impl<const N: usize> Record for [u8; N]
where
    Self: Default,
{
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    #[inline]
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        bytes.split_off(..N)?.try_into().ok()
    }
}

impl<A: Record, B: Record> Record for (A, B) {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
        self.1.write(out);
    }

    #[inline]
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::read(bytes)?, B::read(bytes)?))
    }
}

impl<T: Record> Record for Option<T> {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        self.is_some().write(out);
        self.iter().for_each(|value| value.write(out));
    }

    #[inline]
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        match bool::read(bytes)? {
            true => T::read(bytes).map(Some),
            false => Some(None),
        }
    }
}

impl Record for Box<str> {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u32).write(out);
        out.extend_from_slice(self.as_bytes());
    }

    #[inline]
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let len = u32::read(bytes)? as usize;
        str::from_utf8(bytes.split_off(..len)?).ok().map(Into::into)
    }
}
