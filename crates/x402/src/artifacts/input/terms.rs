use serde_json::Value;

use crate::evm::{Network, Word};

const MAX_TEXT_BYTES: usize = 16 << 10;

/// One payment option for one resource, as the user observed it in the seller's quote.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct PaymentTerms {
    /// The URL that was requested.
    pub resource_url: String,
    /// The payment scheme.
    pub scheme: String,
    /// The network, in CAIP-2.
    pub network: String,
    /// The token.
    pub asset: String,
    /// The payee, whose key may sign for the resource.
    pub pay_to: String,
    /// The price, in atomic units.
    pub amount: String,
    /// The request's method, where known.
    pub method: Option<String>,
    /// The payer's account, if the terms come from a specific payment.
    pub payer: Option<String>,
    /// That payment's EIP-3009 nonce.
    pub nonce: Option<Word>,
    /// That payment's `payment-identifier`.
    pub payment_id: Option<String>,
    /// The URL of the key directory that the seller declared for delivery receipts.
    pub key_directory: Option<String>,
}

impl PaymentTerms {
    /// Parses `entry`, which is an element of a challenge's `accepts`, or a payment's `accepted`.
    pub(super) fn from_json(
        entry: &Value,
        message: &Value,
        request: &Option<(String, Option<String>)>,
    ) -> Option<Self> {
        let (url, method) = request.clone().unzip();
        let info = |extension: &str| &message["extensions"][extension]["info"];
        let authorization = &message["payload"]["authorization"];
        let network = entry["network"].as_str()?;
        let network = network
            .parse()
            .map_or_else(|_| network.into(), |evm: Network| evm.to_string());
        Some(Self {
            // The URL that was really requested takes precedence over the one in the 402.
            resource_url: url
                .or(read_bounded_string(&entry["resource"]))
                .or(read_bounded_string(&message["resource"]["url"]))?,
            scheme: read_bounded_string(&entry["scheme"])?,
            network,
            asset: read_bounded_string(&entry["asset"])?,
            pay_to: read_bounded_string(&entry["payTo"])?,
            amount: read_bounded_string(&entry["amount"])
                .or(read_bounded_string(&entry["maxAmountRequired"]))?,
            method: method.flatten(),
            payer: read_bounded_string(&authorization["from"]),
            nonce: authorization["nonce"]
                .as_str()
                .and_then(|nonce| nonce.parse().ok()),
            payment_id: read_bounded_string(&info("payment-identifier")["id"]),
            key_directory: read_bounded_string(&info("delivery-receipt")["keyDirectory"]),
        })
    }

    /// Removes previous quotes with the same price as the last of `terms`, which comes from a
    /// payment.
    pub(super) fn merge_paid(terms: &mut Vec<Self>) {
        let Some(mut paid) = terms.pop() else { return };
        terms.retain(|quoted| {
            let is_duplicate =
                quoted.payer.is_none() && quoted.price_fields() == paid.price_fields();
            if is_duplicate && paid.key_directory.is_none() {
                paid.key_directory.clone_from(&quoted.key_directory);
            }
            !is_duplicate
        });
        terms.push(paid);
    }

    fn price_fields(&self) -> [&str; 6] {
        [
            &self.resource_url,
            &self.scheme,
            &self.network,
            &self.asset,
            &self.pay_to,
            &self.amount,
        ]
    }
}

/// Returns `value` as a string of at most `MAX_TEXT_BYTES`. The limit is needed because each entry
/// of `accepts` gets its own copy.
pub(super) fn read_bounded_string(value: &Value) -> Option<String> {
    let text = value.as_str().filter(|text| text.len() <= MAX_TEXT_BYTES);
    text.map(str::to_owned)
}
