use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// The IPv4 blocks that IANA's special-purpose registry marks as not globally reachable,
/// with multicast.
const SPECIAL_V4: [([u8; 4], u32); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// Returns `true` if a request for `host`, which resolved to `address`, may connect to it.
///
/// A public address is allowed under any name. Any other address requires `allowed_hosts` to
/// contain the host in URL syntax, with an optional port: `localhost`, `127.0.0.1:4021`, `[::1]`.
pub(super) fn may_connect(host: &str, address: SocketAddr, allowed_hosts: &[String]) -> bool {
    is_public(address.ip()) || is_allowed_host(host, address.port(), allowed_hosts)
}

/// Returns `true` if `hosts` contains `host` or `host:port`.
pub fn is_allowed_host(host: &str, port: u16, hosts: &[String]) -> bool {
    let with_port = format!("{host}:{port}");
    hosts
        .iter()
        .any(|listed| listed.eq_ignore_ascii_case(host) || listed.eq_ignore_ascii_case(&with_port))
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    SPECIAL_V4
        .iter()
        .all(|&(block, bits)| (address.to_bits() ^ u32::from_be_bytes(block)) >> (32 - bits) != 0)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64 translates to IPv4, so the embedded IPv4 address is checked.
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public_v4((address.to_bits() as u32).into()),
        // Protocol assignments such as Teredo, documentation, and 6to4.
        [0x2001, ..0x200 | 0xdb8, ..] | [0x2002, ..] | [0x3fff, ..0x1000, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_socket_address(address: &str) -> SocketAddr {
        SocketAddr::new(address.parse().unwrap(), 443)
    }

    #[test]
    fn only_public_addresses_pass_by_default() {
        let non_public = "0.0.0.0 10.1.2.3 100.64.0.1 100.127.255.255 127.0.0.1 127.9.9.9 169.254.1.1 \
            172.16.0.1 172.31.255.255 192.0.0.8 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 \
            :: ::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1::1 2001::1 \
            2001:db8::1 fc00::1 fd12::1 fe80::1 fec0::1 ff02::1";
        for address in non_public.split_whitespace() {
            assert!(
                !may_connect("seller.example", make_socket_address(address), &[]),
                "{address}"
            );
        }
        let public = "9.255.255.255 11.0.0.0 100.128.0.0 172.15.255.255 172.32.0.0 \
            223.255.255.255 ::ffff:11.0.0.1 64:ff9b::b00:1 2001:200::1 2600::1";
        for address in public.split_whitespace() {
            assert!(
                may_connect("seller.example", make_socket_address(address), &[]),
                "{address}"
            );
        }
    }

    #[test]
    fn an_allowlist_entry_matches_only_its_host_and_port() {
        let allows = |allowed: &str, host| {
            may_connect(host, make_socket_address("10.0.0.1"), &[allowed.into()])
        };
        assert!(allows("Shop.Internal", "shop.internal"));
        assert!(allows("shop.internal:443", "shop.internal"));
        assert!(!allows("shop.internal:8443", "shop.internal"));
        assert!(!allows("shop.internal", "a.shop.internal"));
        assert!(!allows("10.0.0.1", "seller.example"));
    }
}
