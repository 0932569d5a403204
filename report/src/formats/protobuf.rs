//! Defines protocol buffer messages that prost encodes, without its procedural macro.

use prost::encoding;

pub(super) trait Message {
    fn encode(&self) -> Vec<u8>;
}

pub(super) trait Field {
    /// Writes nothing for a default value.
    fn write(&self, number: u32, out: &mut Vec<u8>);
}

/// Defines structs that are [`Message`]s. Each field is followed by its number.
macro_rules! messages {
    ($($name:ident { $($field:ident: $ty:ty = $number:literal,)* })*) => {$(
        #[derive(Clone, Default)]
        struct $name { $($field: $ty,)* }

        impl Message for $name {
            fn encode(&self) -> Vec<u8> {
                let mut out = Vec::new();
                $(super::protobuf::Field::write(&self.$field, $number, &mut out);)*
                out
            }
        }
    )*};
}
pub(super) use messages;

impl Field for u64 {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        if *self != 0 {
            encoding::uint64::encode(number, self, out);
        }
    }
}

impl Field for bool {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        u64::from(*self).write(number, out);
    }
}

impl Field for Vec<u64> {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        encoding::uint64::encode_packed(number, self, out);
    }
}

impl Field for Vec<String> {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        encoding::string::encode_repeated(number, self, out);
    }
}

impl<M: Message> Field for Vec<M> {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        self.iter().for_each(|message| encoding::bytes::encode(number, &message.encode(), out));
    }
}

impl<M: Message> Field for Option<M> {
    fn write(&self, number: u32, out: &mut Vec<u8>) {
        if let Some(message) = self {
            encoding::bytes::encode(number, &message.encode(), out);
        }
    }
}

/// The contents of each length-delimited field with this number.
#[cfg(test)]
pub(super) fn fields(mut message: &[u8], wanted: u32) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let (number, wire_type) = encoding::decode_key(&mut message).unwrap();
        let varint = encoding::decode_varint(&mut message).unwrap();
        if wire_type == encoding::WireType::LengthDelimited {
            let contents = message.split_off(..varint as usize).unwrap();
            found.extend((number == wanted).then_some(contents));
        }
    }
    found
}
