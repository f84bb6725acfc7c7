use cedulon_core::{
    format::{SecretKey, Signer},
    objects::{Claims, Manifest, Signed, SpendReceipt},
};
use serde_json::Value;

use crate::support::{read_json, shared_path};

fn assert_reproduces_vector<
    T: Claims + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug,
>(
    vector: &Value,
    key: &SecretKey,
) {
    let signed = Signed::<T>::sign(
        serde_json::from_value(vector["claims"].clone()).unwrap(),
        key,
    )
    .unwrap();
    assert_eq!(const_hex::encode(signed.bytes()), vector["coseHex"]);
    assert_eq!(signed.hash().to_string(), vector["derived"]["sha256"]);
    let decoded = Signed::<T>::decode(signed.bytes()).unwrap();
    decoded.verify(&key.public_key()).unwrap();
    assert_eq!(decoded, signed);
}

#[test]
fn appendix_a_is_reproduced_byte_for_byte() {
    for file in ["appendix-a-01.json", "appendix-a-latest.json"] {
        let vectors = read_json(&shared_path("vectors/public/cedulon").join(file));
        let key = SecretKey::from_seed(
            const_hex::decode_to_array(vectors["key"]["secretKeyHex"].as_str().unwrap()).unwrap(),
        );
        assert_eq!(key.public_key().to_pem(), vectors["key"]["publicKeyPem"]);
        assert_reproduces_vector::<SpendReceipt>(&vectors["receipt"], &key);
        assert_reproduces_vector::<Manifest>(&vectors["manifest"], &key);
    }
}
