use std::cmp::Ordering;

use serde_json::Value;

/// Returns the RFC 8785 encoding of `value`.
pub fn encode_canonical(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    write_canonical(value, &mut bytes);
    bytes
}

/// Appends the RFC 8785 encoding of `value` to `output`, so that a large document can be encoded
/// incrementally.
pub fn write_canonical(value: &Value, output: &mut Vec<u8>) {
    match value {
        Value::Number(number) => {
            let number = number.as_f64().unwrap_or_default();
            output.extend(ryu_js::Buffer::new().format_finite(number).as_bytes());
        }
        Value::Array(items) => {
            output.push(b'[');
            for (index, item) in items.iter().enumerate() {
                output.extend((index > 0).then_some(b','));
                write_canonical(item, output);
            }
            output.push(b']');
        }
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_unstable_by(|(a, _), (b, _)| compare_member_names(a, b));
            output.push(b'{');
            for (index, (name, member)) in members.into_iter().enumerate() {
                output.extend((index > 0).then_some(b','));
                _ = serde_json::to_writer(&mut *output, name);
                output.push(b':');
                write_canonical(member, output);
            }
            output.push(b'}');
        }
        // serde_json escapes text exactly as RFC 8785 requires, and writing to a `Vec` cannot fail.
        _ => _ = serde_json::to_writer(output, value),
    }
}

/// Compares member names by UTF-16 code units.
pub fn compare_member_names(a: &str, b: &str) -> Ordering {
    a.encode_utf16().cmp(b.encode_utf16())
}
