//! Checks the received content against a delivery receipt.

use cedulon_core::html::format_count;

use super::Check;
use crate::artifacts::{
    Artifact,
    delivery::{ContentDigest, Payload},
    schema,
};

pub(super) fn check_delivered_content(payload: &Payload, artifact: &Artifact) -> Check {
    if let Some((signed, actual)) = payload.response_status.zip(artifact.status)
        && signed != actual
    {
        return Check::failed(format!(
            "the receipt signs status {signed}, and the response had {actual}"
        ));
    }
    let Some(body) = &artifact.body else {
        return Check::not_checked(
            "DELIVERY_UNCONFIRMED: the content was not given; that is no reason to pay again",
        );
    };
    let (frame_count, digest) = match payload.delivery {
        ContentDigest::Body { sha256 } if sha256 == body.sha256() => {
            return Check::passed("the body has the signed hash");
        }
        ContentDigest::Body { .. } => {
            return Check::failed("the body does not have the signed hash");
        }
        ContentDigest::Stream {
            frame_count,
            digest,
            ..
        } => (frame_count, digest),
    };
    let Some(stream) = body.events() else {
        return Check::failed("the body is not a stream of events of at most 16 MiB each");
    };
    let terminal = stream
        .terminal
        .as_ref()
        .and_then(|data| schema::parse_json(data.as_bytes()).ok());
    match terminal {
        _ if stream.frames.content() != payload.delivery => {
            Check::failed("the frames do not have the signed count and digest")
        }
        _ if stream.continues_after_terminal => {
            Check::failed("the stream continues after its terminal event")
        }
        Some(event)
            if event["frameCount"] == frame_count && event["digest"] == digest.to_string() =>
        {
            Check::passed(format!(
                "the signed digest is that of its {}",
                format_count(frame_count as usize, "frame")
            ))
        }
        _ => Check::failed("the terminal event is missing, or differs from the receipt"),
    }
}
