//! Writes pprof files as other profilers shape them.

pub fn number(field: u64, value: i64) -> Vec<u8> {
    [varint(field << 3), varint(value.cast_unsigned())].concat()
}

pub fn message(field: u64, contents: &[u8]) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(contents.len() as u64), contents].concat()
}

fn varint(value: u64) -> Vec<u8> {
    match value {
        ..0x80 => vec![value as u8],
        _ => [vec![value as u8 | 0x80], varint(value >> 7)].concat(),
    }
}

/// A file with sample types such as `delay/nanoseconds`, of which one that starts with `*` is the
/// default. Each sample has one frame, a name or `name@file`, and the location of its number.
pub fn file(types: &[&str], samples: &[(&str, &[i64])]) -> Vec<u8> {
    let (mut strings, mut fields) = (vec![""], Vec::new());
    let mut text = |field, text| {
        let known = strings.iter().position(|known| *known == text);
        strings.extend(known.is_none().then_some(text));
        number(field, known.unwrap_or(strings.len() - 1) as i64)
    };
    for ty in types {
        let (name, unit) = ty.trim_start_matches('*').split_once('/').unwrap();
        fields.push(message(1, &[text(1, name), text(2, unit)].concat()));
        fields.extend(ty.starts_with('*').then(|| text(14, name)));
    }
    for (id, (frame, values)) in (1..).zip(samples) {
        let (name, path) = frame.split_once('@').unwrap_or((frame, ""));
        let values = values.iter().flat_map(|&value| number(2, value));
        fields.push(message(2, &Vec::from_iter(number(1, id).into_iter().chain(values))));
        fields.push(message(4, &[number(1, id), message(4, &number(1, id))].concat()));
        fields.push(message(5, &[number(1, id), text(2, name), text(4, path)].concat()));
    }
    fields.extend(strings.iter().map(|text| message(6, text.as_bytes())));
    fields.concat()
}
