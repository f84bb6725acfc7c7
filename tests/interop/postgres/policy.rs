//! One logged policy for replicas that each have a policy file.

use cedulon_core::{
    format::Signer,
    scitt::{Policy, Statement},
};
use cedulon_log::{Log, Options};
use cedulon_storage::state::StateDirectory;
use tempfile::TempDir;

use crate::support::{derive_test_key, postgres::Cluster, witness::sign_test_envelope};

struct Fixture {
    cluster: Cluster,
    directory: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let (cluster, directory) = (Cluster::start(), tempfile::tempdir().unwrap());
        Self { cluster, directory }
    }

    fn open_replica(&self, enrolled_key: u8, revert_policy: bool) -> Log {
        let options = Options {
            policy: Some(build_closed_policy(enrolled_key)),
            revert_policy,
            database: Some(self.cluster.url.clone()),
            state: Some(StateDirectory::new(self.directory.path().join("state"))),
            ..Options::default()
        };
        Log::open(&self.directory.path().join("data"), options).unwrap()
    }
}

fn build_closed_policy(key_number: u8) -> Policy {
    let enrolled_key = derive_test_key(key_number).public_key();
    Policy::from_toml(&format!(
        "[open]\nadmit = false\n[enrolled.\"{enrolled_key}\"]"
    ))
    .unwrap()
}

fn get_logged_policy(log: &Log) -> Policy {
    Policy::from_statement(&Statement::parse(&log.read_policy().unwrap()).unwrap()).unwrap()
}

#[test]
fn an_outdated_policy_file_does_not_revert_the_logged_policy() {
    let fixture = Fixture::new();
    let outdated = fixture.open_replica(1, false);
    let current = fixture.open_replica(2, false);
    let restarted = fixture.open_replica(1, false);
    for replica in [outdated, restarted] {
        assert!(!replica.set_policy(&build_closed_policy(1)).unwrap());
    }
    assert_eq!(get_logged_policy(&current), build_closed_policy(2));
}

#[test]
fn a_policy_is_reverted_by_an_up_to_date_replica_or_on_request() {
    let fixture = Fixture::new();
    drop(fixture.open_replica(1, false));
    let current = fixture.open_replica(2, false);
    assert!(current.set_policy(&build_closed_policy(1)).unwrap());
    drop(fixture.open_replica(2, true));
    assert_eq!(get_logged_policy(&current), build_closed_policy(2));
}

#[test]
fn an_enrolment_passes_to_a_successor_that_another_replica_logged() {
    let fixture = Fixture::new();
    let [first, second] = [(); 2].map(|()| fixture.open_replica(1, false));
    for key_number in 1..3 {
        let succession = Statement::sign_succession(
            &derive_test_key(key_number),
            &derive_test_key(key_number + 1),
        )
        .unwrap();
        first.register(succession.bytes()).unwrap();
        second
            .register(sign_test_envelope(&derive_test_key(key_number + 1), 0).bytes())
            .unwrap();
    }
    let logged = Statement::parse(&first.read_policy().unwrap()).unwrap();
    assert_eq!(Policy::parse_version(&logged).unwrap(), 3);
}
