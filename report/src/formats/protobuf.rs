//! Defines protocol buffer messages that prost encodes and decodes, without its procedural macro.
#![cfg_attr(not(feature = "json"), allow(dead_code, reason = "reading a file needs that feature"))]

use prost::encoding::{self, DecodeContext, WireType};

pub(super) trait Message: Default {
    fn encode(&self) -> Vec<u8>;

    /// Reads the field with this number, or skips it.
    fn merge(&mut self, number: u32, wire_type: WireType, input: &mut &[u8]) -> Option<()>;

    fn decode(mut input: &[u8]) -> Option<Self> {
        let mut message = Self::default();
        while !input.is_empty() {
            let (number, wire_type) = encoding::decode_key(&mut input).ok()?;
            message.merge(number, wire_type, &mut input)?;
        }
        Some(message)
    }
}

pub(super) trait Field {
    /// Writes nothing for a default value.
    fn write(&self, number: u32, out: &mut Vec<u8>);

    fn read(&mut self, wire_type: WireType, input: &mut &[u8]) -> Option<()>;
}

/// Defines structs that are [`Message`]s. Each field is followed by its number.
macro_rules! messages {
    ($($name:ident { $($field:ident: $ty:ty = $number:literal,)* })*) => {$(
        #[derive(Clone, Default)]
        pub(super) struct $name { $(pub(super) $field: $ty,)* }

        impl Message for $name {
            fn encode(&self) -> Vec<u8> {
                let mut out = Vec::new();
                $(super::protobuf::Field::write(&self.$field, $number, &mut out);)*
                out
            }

            fn merge(
                &mut self,
                number: u32,
                wire_type: prost::encoding::WireType,
                input: &mut &[u8],
            ) -> Option<()> {
                match number {
                    $($number => super::protobuf::Field::read(&mut self.$field, wire_type, input),)*
                    _ => prost::encoding::skip_field(wire_type, number, input, Default::default()).ok(),
                }
            }
        }
    )*};
}
pub(super) use messages;

fn delimited<'a>(wire_type: WireType, input: &mut &'a [u8]) -> Option<&'a [u8]> {
    encoding::check_wire_type(WireType::LengthDelimited, wire_type).ok()?;
    let length = encoding::decode_varint(input).ok()?;
    input.split_off(..usize::try_from(length).ok()?)
}

impl Field for u64 {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        if *self != 0 {
            encoding::uint64::encode(number, self, out);
        }
    }

    fn read(&mut self, wire_type: WireType, input: &mut &[u8]) -> Option<()> {
        encoding::uint64::merge(wire_type, self, input, DecodeContext::default()).ok()
    }
}

impl Field for bool {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        u64::from(*self).write(number, out);
    }

    fn read(&mut self, wire_type: WireType, input: &mut &[u8]) -> Option<()> {
        encoding::bool::merge(wire_type, self, input, DecodeContext::default()).ok()
    }
}

impl Field for Vec<u64> {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        encoding::uint64::encode_packed(number, self, out);
    }

    fn read(&mut self, wire_type: WireType, input: &mut &[u8]) -> Option<()> {
        encoding::uint64::merge_repeated(wire_type, self, input, DecodeContext::default()).ok()
    }
}

impl Field for Vec<String> {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        encoding::string::encode_repeated(number, self, out);
    }

    fn read(&mut self, wire_type: WireType, input: &mut &[u8]) -> Option<()> {
        self.push(String::from_utf8_lossy(delimited(wire_type, input)?).into_owned());
        Some(())
    }
}

impl<M: Message> Field for Vec<M> {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        self.iter().for_each(|message| encoding::bytes::encode(number, &message.encode(), out));
    }

    fn read(&mut self, wire_type: WireType, input: &mut &[u8]) -> Option<()> {
        self.push(M::decode(delimited(wire_type, input)?)?);
        Some(())
    }
}

impl<M: Message> Field for Option<M> {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        if let Some(message) = self {
            encoding::bytes::encode(number, &message.encode(), out);
        }
    }

    fn read(&mut self, wire_type: WireType, input: &mut &[u8]) -> Option<()> {
        *self = Some(M::decode(delimited(wire_type, input)?)?);
        Some(())
    }
}
