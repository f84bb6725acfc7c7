//! Settlements from a rail extract, or from a list for rails that have no logs here.

use std::{borrow::Cow, io::Read, sync::Arc};

use cedulon_books::ExtractScope;
use cedulon_core::{
    format::{
        Hash, Lookahead,
        json::{Stream, StreamError},
    },
    objects::is_amount,
};
use serde::Deserialize;

use super::{KnownSettlement, SettlementKey, Settlements, SettlementsError};
use crate::{
    artifacts::{Malformed, id::Identifier},
    chain::SettlementRef,
    evm::Word,
};

const MAX_ROW_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row<'a> {
    #[serde(borrow)]
    r#ref: Option<Text<'a>>,
    network: Option<Text<'a>>,
    asset: Option<Text<'a>>,
    currency: Option<Text<'a>>,
    payer: Option<Text<'a>>,
    #[serde(alias = "beneficiary")]
    payee: Option<Text<'a>>,
    amount: Option<Text<'a>>,
    nonce: Option<Word>,
    memo: Option<Text<'a>>,
    transaction: Option<Text<'a>>,
    log_index: Option<u64>,
    block_number: Option<u64>,
    timestamp_ms: Option<u64>,
}

/// Serde borrows a `Cow` only if it is a direct field of a struct.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Settlements {
    pub(super) fn add_listed_rows(
        &mut self,
        json: impl Read + Send,
    ) -> Result<(), SettlementsError> {
        let not_a_list = |cause: StreamError| SettlementsError::List(cause.into());
        let (mut stream, mut number) = (Stream::new(Lookahead::with_bom_detection(json)), 0);
        stream.expect(b'[').map_err(not_a_list)?;
        while stream.has_next(b']', number == 0).map_err(not_a_list)? {
            number += 1;
            let row = stream.read_value(MAX_ROW_BYTES).map_err(not_a_list)?;
            self.add_row(number, serde_json::from_slice(&row.text), None)?;
        }
        stream.expect_end().map_err(not_a_list)
    }

    /// Adds row `number`. `scope` is the scope of the row's extract, if any.
    pub(super) fn add_row(
        &mut self,
        number: usize,
        row: serde_json::Result<Row<'_>>,
        scope: Option<&ExtractScope>,
    ) -> Result<(), SettlementsError> {
        let row_error = |cause: &str| SettlementsError::Row(number, Malformed::new(cause));
        match row.map_err(|cause| row_error(&cause.to_string()))? {
            row if row.is_plain_transfer() => Ok(()),
            row => self.push(row.into_settlement(scope).map_err(row_error)?),
        }
    }
}

impl Row<'_> {
    fn is_plain_transfer(&self) -> bool {
        as_optional_str(&self.r#ref)
            .is_some_and(|name| name.starts_with("eip155:") && name.contains("/transfer/"))
    }

    fn into_settlement(
        self,
        scope: Option<&ExtractScope>,
    ) -> Result<KnownSettlement, &'static str> {
        let account = scope.map(|scope| &*scope.account_id);
        let rail = scope.map(|scope| &*scope.rail_id);
        let (network, asset, payer, key) = match as_optional_str(&self.r#ref)
            .and_then(|name| name.parse::<SettlementRef>().ok())
        {
            Some(reference) => (
                format!("eip155:{}", reference.chain_id).into(),
                Identifier::Address(reference.asset),
                Identifier::Address(reference.authorizer),
                Some(SettlementKey::Nonce(reference.nonce)),
            ),
            None => (
                Arc::from(
                    as_optional_str(&self.network)
                        .or(rail)
                        .ok_or("the row has no network")?,
                ),
                Identifier::new(
                    as_optional_str(&self.asset)
                        .or(as_optional_str(&self.currency))
                        .ok_or("the row has no asset")?,
                ),
                Identifier::new(
                    as_optional_str(&self.payer)
                        .or(account)
                        .ok_or("the row has no payer")?,
                ),
                self.settlement_key(),
            ),
        };
        if self.nonce.is_none() && self.transaction.is_none() && self.r#ref.is_none() {
            return Err("the row has no nonce, transaction or ref");
        }
        if !as_optional_str(&self.amount).is_none_or(is_amount) {
            return Err("`amount` is not atomic units, in digits without a leading zero");
        }
        if let Some(1_000_000_000..10_000_000_000) = self.timestamp_ms {
            return Err("`timestampMs` is in 1970, so it seems to be in seconds");
        }
        Ok(KnownSettlement {
            network,
            asset,
            payer,
            payee: as_optional_str(&self.payee).map(Identifier::new),
            amount: as_optional_str(&self.amount).map(Box::from),
            key,
            transaction: as_optional_str(&self.transaction).map(Identifier::new),
            log_index: self.log_index,
            block_number: self.block_number,
            timestamp_ms: self.timestamp_ms,
        })
    }

    fn settlement_key(&self) -> Option<SettlementKey> {
        let memo = as_optional_str(&self.memo).map(|memo| Word::new(Hash::of(memo.as_bytes()).0));
        (self.nonce.map(SettlementKey::Nonce))
            .or(memo.map(SettlementKey::MemoHash))
            .or_else(|| Some(SettlementKey::Ref(as_optional_str(&self.r#ref)?.into())))
    }
}

fn as_optional_str<'a>(member: &'a Option<Text<'_>>) -> Option<&'a str> {
    member.as_ref().map(|text| &*text.0)
}
