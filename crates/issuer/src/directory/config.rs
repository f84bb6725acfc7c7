use std::{collections::HashSet, fmt, str::FromStr};

use cedulon_core::format::{PublicKey, TomlError};
use serde::{
    Deserialize, Deserializer,
    de::{
        self,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

use crate::{policy::rules::Name, toml_file};

/// A saved anchor can contain this many receipts, and as many again after key rotations.
const MAX_WITNESSES: usize = 8;

/// A gate's `gate.toml`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    payer: Name,
    /// The epoch length. Epochs close at each multiple of it.
    #[serde(rename = "epoch", deserialize_with = "toml_file::duration")]
    pub epoch_ms: u64,
    /// The maximum time that closing an epoch waits for open attempts.
    #[serde(rename = "epoch_grace", deserialize_with = "toml_file::duration")]
    pub epoch_grace_ms: u64,
    /// The retention period of purchased content.
    #[serde(
        rename = "keep_content",
        default = "default_content_retention_ms",
        deserialize_with = "toml_file::duration"
    )]
    pub keep_content_ms: u64,
    /// The maximum total size of retained content.
    #[serde(default = "default_content_quota_bytes")]
    pub content_quota_bytes: u64,
    /// Whether agents may spend over the simulated rail.
    #[serde(default)]
    pub simulated_rail: bool,
    /// The witnesses that anchor checkpoints: one `[witness]`, or several `[[witness]]`.
    #[serde(
        rename = "witness",
        default,
        deserialize_with = "deserialize_witnesses"
    )]
    pub witnesses: Vec<WitnessConfig>,
}

/// A witness and its pinned key.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WitnessConfig {
    /// The witness's URL.
    pub url: String,
    /// The witness's public key.
    pub key: PublicKey,
}

impl Config {
    /// Returns the name of the gate's first agent.
    pub fn payer(&self) -> &str {
        &self.payer.0
    }

    pub(super) fn render_template(
        payer: &str,
        witness: Option<&WitnessConfig>,
        simulated_rail: bool,
    ) -> String {
        let quoted = |text: &str| toml::Value::from(text).to_string();
        let witness = match witness {
            Some(WitnessConfig { url, key }) => {
                format!("[[witness]]\nurl = {}\nkey = \"{key}\"", quoted(url))
            }
            None => {
                "# [[witness]]\n# url = \"http://127.0.0.1:8930\"\n# key = \"did:key:...\"".into()
            }
        };
        format!(
            include_str!("gate.toml"),
            payer = quoted(payer),
            simulated_rail = simulated_rail,
            witness = witness
        )
    }
}

fn deserialize_witnesses<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<WitnessConfig>, D::Error> {
    struct WitnessesVisitor;
    impl<'de> de::Visitor<'de> for WitnessesVisitor {
        type Value = Vec<WitnessConfig>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table with url and key")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
            Ok(vec![WitnessConfig::deserialize(
                MapAccessDeserializer::new(table),
            )?])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, tables: A) -> Result<Self::Value, A::Error> {
            let witnesses = Vec::<WitnessConfig>::deserialize(SeqAccessDeserializer::new(tables))?;
            let keys = HashSet::<_>::from_iter(witnesses.iter().map(|witness| witness.key));
            match keys.len() == witnesses.len() && witnesses.len() <= MAX_WITNESSES {
                true => Ok(witnesses),
                false => Err(de::Error::custom(format_args!(
                    "name at most {MAX_WITNESSES} witnesses, and each key once"
                ))),
            }
        }
    }
    deserializer.deserialize_any(WitnessesVisitor)
}

impl FromStr for Config {
    type Err = TomlError;

    fn from_str(text: &str) -> Result<Self, TomlError> {
        toml::from_str(text).map_err(TomlError::mapper_for(text))
    }
}

fn default_content_retention_ms() -> u64 {
    86_400_000
}

fn default_content_quota_bytes() -> u64 {
    4 << 30
}
