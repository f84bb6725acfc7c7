//! A statement's claims as JSON, for reports.

use serde_json::{Value, json};

use super::{Fork, HistoryPage, Kind, Statement};

impl Statement {
    /// Returns the claims that a witness interprets.
    pub fn claims(&self) -> Value {
        match self.kind() {
        Kind::CheckpointAnchor(claim) | Kind::WholeCheckpoint(claim) => {
                let mut claims = json!(claim);
                if let Some(root) = self.receipts_root() {
                    claims["receiptsRoot"] = json!(root);
                }
                claims
            }
        Kind::ReceiptAnchor(anchor) => json!(anchor),
        Kind::HashEnvelope(envelope) => {
            json!({"digest": const_hex::encode(&envelope.digest), "mediaType": envelope.media_type})
        }
        Kind::KeyEvent(event) => json!(event),
        Kind::Policy => serde_json::from_slice(self.payload()).unwrap_or_default(),
        Kind::Evidence => json!(Fork::from_evidence(self).ok()),
        Kind::History => HistoryPage::from_statement(self).map_or(Value::Null, |page| {
            let stream = page
                .stream
                .map(|stream| json!({"first": stream.first, "last": stream.last}));
            json!({
                "treeSize": page.tree_size, "root": page.root, "timeMs": page.time_ms, "held": stream,
                "epochs": page.epochs.len(), "evidence": page.evidence.len(), "next": page.next,
            })
        }),
        Kind::Other(content_type) => {
            json!({"contentType": content_type, "payloadBytes": self.payload().len()})
        }
    }
    }
}
