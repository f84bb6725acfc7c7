//! Queries a recursive DNS server for TXT records over UDP, or TCP if the response is truncated.

use std::{
    fs,
    io::{self, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket},
    time::Duration,
};

use cedulon_core::format::random_bytes;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE, rdata::RData};

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ATTEMPTS: usize = 3;

pub(super) struct DnsClient {
    servers: Vec<SocketAddr>,
}

impl DnsClient {
    /// Creates a client for `server`, or for the servers in `/etc/resolv.conf`.
    pub(super) fn new(server: Option<SocketAddr>) -> io::Result<Self> {
        let servers = match server {
            Some(server) => vec![server],
            None => {
                let (config, _) =
                    resolv_conf::Config::parse_with_errors(&fs::read("/etc/resolv.conf")?);
                let servers = config.get_nameservers_or_local().into_iter();
                servers.map(|ip| (IpAddr::from(ip), 53).into()).collect()
            }
        };
        Ok(Self { servers })
    }

    /// Returns the TXT records of `name`, one per line, or an empty string if there are none.
    pub(super) fn query_txt(&self, name: &str) -> io::Result<String> {
        let mut result = Err(io::Error::other("no DNS server is configured"));
        for &server in self.servers.iter().cycle().take(MAX_ATTEMPTS) {
            result = result.or_else(|_| query_server(server, name));
        }
        result.map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::new(
                io::ErrorKind::TimedOut,
                format!("the DNS query timed out after {TIMEOUT:?}"),
            ),
            _ => error,
        })
    }
}

fn query_server(server: SocketAddr, name: &str) -> io::Result<String> {
    let name = Name::new(name).map_err(io::Error::other)?;
    let id = u16::from_be_bytes(random_bytes().map_err(io::Error::other)?);
    let mut query = Packet::new_query(id);
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    (query.questions).push(Question::new(
        name.clone(),
        TYPE::TXT.into(),
        CLASS::IN.into(),
        false,
    ));
    let query = query.build_bytes_vec().map_err(io::Error::other)?;

    let mut bytes = exchange_udp(server, &query)?;
    if simple_dns::header_buffer::has_flags(&bytes, PacketFlag::TRUNCATION).unwrap_or(false) {
        bytes = exchange_tcp(server, &query)?;
    }
    let response = Packet::parse(&bytes).map_err(io::Error::other)?;
    let matches_query = response.id() == id
        && response.has_flags(PacketFlag::RESPONSE)
        && matches!(&response.questions[..], [question] if question.qname == name);
    match response.rcode() {
        _ if !matches_query => {
            return Err(io::Error::other(
                "the DNS response does not match the query",
            ));
        }
        RCODE::NoError | RCODE::NameError => {}
        code => {
            return Err(io::Error::other(format!(
                "DNS server {server} returned {code:?}"
            )));
        }
    }
    // The answer section contains only the records of `name` and its aliases.
    let records = response
        .answers
        .into_iter()
        .filter_map(|record| match record.rdata {
            RData::TXT(strings) => String::try_from(strings).ok(),
            _ => None,
        });
    Ok(records.collect::<Vec<_>>().join("\n"))
}

fn exchange_udp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let local_address: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((local_address, 0))?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.send(query)?;
    let mut response = vec![0; 4096];
    let len = socket.recv(&mut response)?;
    response.truncate(len);
    Ok(response)
}

fn exchange_tcp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(&[&(query.len() as u16).to_be_bytes(), query].concat())?;
    let mut len = [0; 2];
    stream.read_exact(&mut len)?;
    let mut response = vec![0; u16::from_be_bytes(len).into()];
    stream.read_exact(&mut response)?;
    Ok(response)
}
