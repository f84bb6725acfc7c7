//! The small log from which the receipt and history vectors are generated.

use cedulon_core::{
    format::{
        Hash, Signer,
        cbor::{DecodeMode, Value},
        cose::{Sign1, label},
        merkle,
        merkle::{Frontier, Node},
    },
    scitt::{Fork, LoggedStatement, Statement, TreeHead},
};

use super::{ISSUER, ORIGIN, OTHER, WITNESS, policies};
use crate::support::{
    derive_test_key,
    witness::{sign_anchor_chain, sign_test_envelope},
};

pub(super) const TIME_MS: u64 = 1_700_100_000_000;

/// Returns the policy, epochs 1 to 3, a hash envelope, evidence against epoch 2, and a succession.
fn create_entries() -> Vec<Statement> {
    let (issuer, chain) = (
        derive_test_key(ISSUER),
        sign_anchor_chain(&derive_test_key(ISSUER), 1, &[1, 2, 3]),
    );
    let fork = Fork::prove(
        issuer.public_key(),
        chain[1].bytes(),
        sign_anchor_chain(&issuer, 1, &[1, 9])[1].bytes(),
    );
    let rest = vec![
        sign_test_envelope(&issuer, 0),
        fork.unwrap()
            .to_evidence(&derive_test_key(WITNESS))
            .unwrap(),
        Statement::sign_succession(&issuer, &derive_test_key(OTHER)).unwrap(),
    ];
    [vec![policies::sign_default_policy()], chain, rest].concat()
}

/// The log at one size.
pub(super) struct SampleLog {
    pub entries: Vec<Statement>,
    nodes: Vec<(Node, Hash)>,
    pub head: TreeHead,
}

impl SampleLog {
    pub(super) fn with_size(size: usize) -> Self {
        let (entries, mut frontier, mut nodes) = (
            create_entries()[..size].to_vec(),
            Frontier::default(),
            Vec::new(),
        );
        for entry in &entries {
            frontier.push(merkle::leaf_hash(&entry.id().0), |node, hash| {
                nodes.push((node, hash))
            });
        }
        let head = TreeHead::sign(
            frontier.to_tree(),
            TIME_MS,
            ORIGIN,
            &derive_test_key(WITNESS),
        )
        .unwrap();
        Self {
            entries,
            nodes,
            head,
        }
    }

    pub(super) fn root(&self) -> Hash {
        self.head.tree().root()
    }

    fn get_hashes(&self, nodes: impl IntoIterator<Item = Node>) -> Vec<Hash> {
        let hash = |target| {
            self.nodes
                .iter()
                .find(|(node, _)| *node == target)
                .unwrap()
                .1
        };
        nodes.into_iter().map(hash).collect()
    }

    fn get_sibling_hashes(&self, index: u64) -> Vec<Hash> {
        self.get_hashes(Node { level: 0, index }.siblings(self.head.size()))
    }

    pub(super) fn build_inclusion_path(&self, index: u64) -> Vec<Hash> {
        self.head
            .tree()
            .finish_path(index, self.get_sibling_hashes(index))
    }

    pub(super) fn build_inclusion_receipt(&self, index: u64) -> Vec<u8> {
        self.head
            .inclusion_receipt(index, self.get_sibling_hashes(index))
    }

    pub(super) fn build_consistency_receipt(&self, old_size: u64) -> Vec<u8> {
        let nodes = merkle::consistency_nodes(old_size, self.head.size());
        self.head
            .consistency_receipt(old_size, self.get_hashes(nodes))
    }

    /// Returns a receipt with the tree head's valid signature and an arbitrary inclusion proof.
    pub(super) fn forge_inclusion_receipt(&self, size: u64, index: u64, path: &[Hash]) -> Vec<u8> {
        let proof = Value::Array(vec![size.into(), index.into(), Value::array(path)]).encode();
        let proofs = Value::from_labelled([(-1, Value::array([proof]))]);
        let honest = self.build_inclusion_receipt(0);
        let message = Sign1::parse(&honest, DecodeMode::Lenient).unwrap();
        message.encode_tagged(&Value::from_labelled([(label::PROOFS, proofs)]))
    }

    pub(super) fn build_logged_entry(&self, index: u64, with_path: bool) -> LoggedStatement {
        LoggedStatement {
            statement: self.entries[index as usize].bytes().to_vec(),
            index,
            registered_ms: TIME_MS,
            path: with_path.then(|| self.build_inclusion_path(index)),
        }
    }
}
