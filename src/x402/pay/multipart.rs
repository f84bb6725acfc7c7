//! Identifies a multipart body (RFC 2046, section 5.1.1) by its parts, whatever its boundary.

use cedulon_core::format::Hash;
use memchr::memmem;
use sha2::{Digest, Sha256};

/// A multipart body and its `Content-Type`, without the boundary.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct MultipartDigest {
    /// The media type and its other parameters.
    pub content_type: String,
    /// Covers every byte of the body except the delimiters.
    pub parts_hash: Hash,
}

impl MultipartDigest {
    /// Returns `None` unless `content_type` is `multipart/*` with a boundary.
    pub(super) fn new(content_type: &str, body: &[u8]) -> Option<Self> {
        // A boundary cannot contain a semicolon, even when it is quoted.
        let mut fields: Vec<_> = content_type.split(';').map(str::trim).collect();
        strip_prefix_ignoring_case(fields.first()?, "multipart/")?;
        let (field_index, boundary) = fields.iter().enumerate().find_map(|(index, field)| {
            Some((index, strip_prefix_ignoring_case(field, "boundary=")?))
        })?;
        let delimiter = format!("\r\n--{}", boundary.trim_matches('"'));
        fields.remove(field_index);

        let mut hasher = Sha256::new();
        let mut add_segment = |segment: &[u8]| {
            hasher.update((segment.len() as u64).to_be_bytes());
            hasher.update(segment);
        };
        let mut remainder = body;
        // Without a preamble, the first delimiter has no leading CRLF.
        if let Some(first_part) = body.strip_prefix(&delimiter.as_bytes()[2..]) {
            add_segment(&[]);
            remainder = first_part;
        }
        let finder = memmem::Finder::new(&delimiter);
        while let Some(offset) = finder.find(remainder) {
            add_segment(&remainder[..offset]);
            remainder = &remainder[offset + delimiter.len()..];
        }
        add_segment(remainder);
        Some(Self {
            content_type: fields.join(";"),
            parts_hash: Hash(hasher.finalize().into()),
        })
    }
}

fn strip_prefix_ignoring_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, remainder) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(remainder)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_digest(content_type: &str, boundary: &str, parts: &[&str]) -> MultipartDigest {
        let parts: Vec<_> = (parts.iter())
            .map(|part| format!("--{boundary}\r\n{part}\r\n"))
            .collect();
        let body = format!("{}--{boundary}--\r\n", parts.concat());
        MultipartDigest::new(&content_type.replace("{}", boundary), body.as_bytes()).unwrap()
    }

    #[test]
    fn the_boundary_does_not_change_the_digest() {
        for content_type in [
            "multipart/form-data; boundary={}",
            "Multipart/Form-Data;BOUNDARY=\"{}\"",
            "multipart/related; boundary={}; type=\"application/json\"",
        ] {
            assert_eq!(
                compute_digest(content_type, "a1", &["\r\none", "\r\ntwo"]),
                compute_digest(content_type, "----=_Part_0_17", &["\r\none", "\r\ntwo"]),
            );
        }
    }

    #[test]
    fn different_parts_have_different_digests() {
        let cases: [&[&str]; 6] = [
            &["\r\none", "\r\ntwo"],
            &["\r\ntwo", "\r\none"],
            &["\r\none\r\n\r\ntwo"],
            &["\r\none", "\r\ntwo", ""],
            &["content-type: text/csv\r\n\r\none", "\r\ntwo"],
            &["\r\none", "\r\ntwo--b"],
        ];
        let hashes: std::collections::HashSet<_> = (cases.iter())
            .map(|parts| compute_digest("multipart/mixed; boundary={}", "b", parts).parts_hash)
            .collect();
        assert_eq!(hashes.len(), cases.len());
    }

    #[test]
    fn other_media_types_have_no_digest() {
        for content_type in [
            "",
            "multipart/mixed",
            "text/plain; boundary=b",
            "multipartés",
        ] {
            assert_eq!(MultipartDigest::new(content_type, b"--b--"), None);
        }
    }
}
