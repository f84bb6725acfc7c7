//! Client identification, and per-client counters of operations in progress.

use std::{
    hash::BuildHasher,
    net::{IpAddr, SocketAddr},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use actix_web::HttpRequest;

use super::Connection;

/// Clients are counted in a fixed number of buckets, so that memory is bounded.
pub(crate) const BUCKETS: usize = 1 << 14;

/// The bucket of an IPv4 address, or of an IPv6 /64. Clients on loopback have none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ClientBucket(pub usize);

impl ClientBucket {
    pub(super) fn from_address(address: IpAddr) -> Option<Self> {
        static SECRET: LazyLock<std::hash::RandomState> = LazyLock::new(Default::default);
        let network = match address.to_canonical() {
            address if address.is_loopback() => return None,
            IpAddr::V4(address) => u128::from(address.to_bits()),
            IpAddr::V6(address) => address.to_bits() | u128::from(u64::MAX),
        };
        Some(Self(SECRET.hash_one(network) as usize % BUCKETS))
    }
}

/// Returns the bucket of the client that sent `request`, or `None` for a loopback client.
pub(crate) fn identify_client(request: &HttpRequest) -> Option<ClientBucket> {
    let connection = Connection::from_request(request)?;
    if !connection.behind_proxy {
        return connection.peer;
    }
    // The proxy appends the last address. The client may have forged the preceding ones.
    let last = request
        .headers()
        .get_all("x-forwarded-for")
        .last()
        .and_then(|list| list.to_str().ok()?.rsplit(',').next());
    let address = last.map(str::trim).and_then(|text| {
        text.parse()
            .or_else(|_| text.parse().map(|with_port: SocketAddr| with_port.ip()))
            .ok()
    });
    address.map_or(connection.peer, ClientBucket::from_address)
}

/// Counts the operations in progress in each bucket.
pub(crate) struct ConcurrencyLimiter(Arc<[AtomicUsize]>);

/// One operation in progress. Dropping the permit decrements its bucket's count.
pub(crate) struct Permit(Arc<[AtomicUsize]>, usize);

impl ConcurrencyLimiter {
    pub(crate) fn new(buckets: usize) -> Self {
        Self(
            std::iter::repeat_with(AtomicUsize::default)
                .take(buckets)
                .collect(),
        )
    }

    /// Increments the count of `bucket`, or returns `None` if it would exceed `limit`.
    pub(crate) fn try_acquire(&self, bucket: usize, limit: usize) -> Option<Permit> {
        self.0[bucket]
            .try_update(Relaxed, Relaxed, |count| {
                (count < limit).then_some(count + 1)
            })
            .ok()?;
        Some(Permit(self.0.clone(), bucket))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0[self.1].fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_an_ipv4_address_or_an_ipv6_network() {
        let bucket_for = |text: &str| ClientBucket::from_address(text.parse().unwrap());
        assert_eq!(bucket_for("2001:db8::1"), bucket_for("2001:db8::ffff:2"));
        assert_eq!(bucket_for("192.0.2.1"), bucket_for("::ffff:192.0.2.1"));
        assert!(
            bucket_for("192.0.2.1").is_some()
                && bucket_for("127.0.0.9").is_none()
                && bucket_for("::1").is_none()
        );
    }

    #[test]
    fn dropping_a_permit_releases_its_slot() {
        let limiter = ConcurrencyLimiter::new(2);
        let first = limiter.try_acquire(0, 1);
        assert!(
            first.is_some()
                && limiter.try_acquire(0, 1).is_none()
                && limiter.try_acquire(1, 1).is_some()
        );
        drop(first);
        assert!(limiter.try_acquire(0, 1).is_some());
    }
}
