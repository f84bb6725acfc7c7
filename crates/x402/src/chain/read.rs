//! A streaming log parser that retains none of the JSON.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufReader, Read},
};

use alloy_primitives::address;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    AUTHORIZATION_CANCELED, AUTHORIZATION_USED, Logs, LogsError, TRANSFER,
    logs::{Log, LogKind},
};
use crate::evm::{Address, U256, Word};

/// The maximum number of bytes between the ends of consecutive objects. The parser buffers each
/// complete string, so this bounds its memory.
const MAX_OBJECT_BYTES: isize = 16 << 20;

/// EIP-7708's system address. Its `Transfer` logs describe the native currency, and on Arc they
/// duplicate those of the USDC contract with 18 decimals.
const NATIVE_TRANSFER_EMITTER: Address = address!("fffffffffffffffffffffffffffffffffffffffe");

/// Counts the bytes that are read, and fails when the count passes [`MAX_OBJECT_BYTES`].
struct CountingReader<'a, R>(R, &'a Cell<isize>);

impl<R: Read> Read for CountingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.get() > MAX_OBJECT_BYTES {
            return Err(io::Error::other(format!(
                "a value is over the limit of {MAX_OBJECT_BYTES} bytes"
            )));
        }
        self.0
            .read(buffer)
            .inspect(|len| self.1.update(|count| count + *len as isize))
    }
}

impl Logs {
    /// Adds the logs in a JSON stream of JSON-RPC responses, batches of responses, or arrays of
    /// logs. Transaction receipts supply logs, and block headers supply timestamps. An object may
    /// group these under `response`, `logs` and `blocks`, and specify its `network`. Other events
    /// are skipped.
    ///
    /// # Errors
    ///
    /// Returns [`LogsError`] if the stream is unreadable, contains no logs response, or does not
    /// fit in memory. Part of the stream may have been added.
    pub fn read(&mut self, json: impl Read) -> Result<(), LogsError> {
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(json);
        let bytes_read = Cell::new(0);
        let text = BufReader::with_capacity(1 << 16, CountingReader(text, &bytes_read));
        let mut json = serde_json::Deserializer::from_reader(text);
        let mut response_count = 0;
        loop {
            match json.end() {
                Ok(()) if response_count == 0 => return Err(LogsError::NotLogs),
                Ok(()) => return Ok(()),
                Err(error) if error.is_io() => return Err(error.into()),
                Err(_more_follows) => response_count += 1,
            }
            match LogVisitor(self, &bytes_read).deserialize(&mut json) {
                Ok(true) => {}
                Ok(false) => return Err(LogsError::NotLogs),
                Err(_) if self.is_out_of_memory => return Err(LogsError::OutOfMemory),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// Visits a log, a block header, or an array or object that contains them. Yields whether the value
/// was recognized.
struct LogVisitor<'a>(&'a mut Logs, &'a Cell<isize>);

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Member {
    #[serde(alias = "response", alias = "logs", alias = "blocks")]
    Result,
    Error,
    Network,
    Address,
    Topics,
    Data,
    #[serde(alias = "number")]
    BlockNumber,
    #[serde(alias = "timestamp")]
    BlockTimestamp,
    BlockHash,
    TransactionHash,
    LogIndex,
    Removed,
    Body,
    #[serde(other)]
    Other,
}

#[derive(Default)]
struct LogFields {
    address: Option<Address>,
    topics: Option<Vec<Word>>,
    data: Option<Data>,
    block: Option<Quantity>,
    seconds: Option<Quantity>,
    block_hash: Option<Word>,
    transaction: Option<Word>,
    index: Option<Quantity>,
    removed: Option<bool>,
}

impl<'de> DeserializeSeed<'de> for LogVisitor<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<bool, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for LogVisitor<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("logs")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<bool, A::Error> {
        let mut all_known = true;
        while let Some(known) = items.next_element_seed(LogVisitor(self.0, self.1))? {
            all_known &= known;
        }
        Ok(all_known)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        let (mut fields, mut contents_known) = (LogFields::default(), None);
        let mut network = None;
        while let Some(member) = map.next_key()? {
            match member {
                Member::Result => {
                    *contents_known.get_or_insert(true) &=
                        map.next_value_seed(LogVisitor(self.0, self.1))?;
                }
                Member::Error => {
                    if let Some(error) = map.next_value::<Option<Box<RawValue>>>()? {
                        return Err(de::Error::custom(format!(
                            "the node returned the error {:.300}",
                            error.get()
                        )));
                    }
                }
                Member::Network => network = map.next_value::<Option<String>>()?,
                Member::Address => fields.address = map.next_value()?,
                Member::Topics => fields.topics = map.next_value()?,
                Member::Data => fields.data = map.next_value()?,
                Member::BlockNumber => fields.block = map.next_value()?,
                Member::BlockTimestamp => fields.seconds = map.next_value()?,
                Member::BlockHash => fields.block_hash = map.next_value()?,
                Member::TransactionHash => fields.transaction = map.next_value()?,
                Member::LogIndex => fields.index = map.next_value()?,
                Member::Removed => fields.removed = map.next_value()?,
                // An extract's rows are skipped without buffering, so the size limit does not
                // apply.
                Member::Body => {
                    self.1.set(isize::MIN);
                    map.next_value::<IgnoredAny>()?;
                }
                Member::Other => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        if let (Some(network), Some(true)) = (network, contents_known)
            && *self.0.network.get_or_insert_with(|| network.clone()) != network
        {
            return Err(de::Error::custom("the logs name two networks"));
        }
        self.1.set(0);
        let known = fields.add_to(self.0).map_err(de::Error::custom)?;
        Ok(contents_known.unwrap_or(known))
    }
}

impl LogFields {
    /// Adds these fields to `logs`, and returns whether they were a log or a block header.
    fn add_to(self, logs: &mut Logs) -> Result<bool, &'static str> {
        // Some nodes return zero for an unknown timestamp.
        let block_time = self.block.zip(self.seconds.filter(|time| time.0 != 0));
        let removed = self.removed == Some(true);
        if let (Some((block, seconds)), false) = (block_time, removed) {
            logs.block_seconds.insert(block.0, seconds.0);
        }
        let Some(topics) = self.topics else {
            return Ok(block_time.is_some() && self.index.is_none());
        };
        let account = |topic: Word| {
            Some(Address::from_word(topic))
                .filter(|address| address.into_word() == topic)
                .ok_or("a log's topic is not an address")
        };
        if self.address == Some(NATIVE_TRANSFER_EMITTER) {
            return Ok(true);
        }
        // ERC-721's `Transfer` has the same topic 0, and four topics.
        let [event, from, third_topic] = topics[..] else {
            return Ok(true);
        };
        let kind = if event == *TRANSFER {
            let value = self.data.and_then(|data| data.0);
            LogKind::Transfer {
                to: account(third_topic)?,
                value: value.ok_or("a Transfer's data is not one 32-byte amount")?,
            }
        } else if event == *AUTHORIZATION_USED {
            LogKind::Used { nonce: third_topic }
        } else if event == *AUTHORIZATION_CANCELED {
            LogKind::Canceled { nonce: third_topic }
        } else {
            return Ok(true);
        };
        let hash = self.block_hash.unwrap_or_default().0;
        let block = self.block.ok_or("a log has no blockNumber")?.0;
        let log = Log {
            block,
            index: self.index.ok_or("a log has no logIndex")?.0,
            block_hash: u64::from_be_bytes(std::array::from_fn(|index| hash[24 + index])) ^ block,
            transaction: self.transaction.ok_or("a log has no transactionHash")?,
            asset: self.address.ok_or("a log has no address")?,
            from: account(from)?,
            kind,
        };
        match removed {
            true => drop(logs.removed.insert((log.block_hash, log.index))),
            false => logs.push(log).or(Err("out of memory"))?,
        }
        Ok(true)
    }
}

/// A log's data, if it is one word.
struct Data(Option<U256>);

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        Ok(Self(
            String::deserialize(json)?
                .parse::<Word>()
                .ok()
                .map(Word::into),
        ))
    }
}

/// A number as nodes write it, in hex, or as client libraries save it, in decimal.
#[derive(Clone, Copy)]
pub(super) struct Quantity(pub u64);

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(Self(0))
    }
}

impl Visitor<'_> for Quantity {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a non-negative integer, such as \"0x1f\" or 31")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self, E> {
        Ok(Self(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        }
        .map(Self)
        .map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}
