//! x402 artifacts, through the binary and the library.

mod anchor;
mod count;
mod delivery;
mod extract;
mod large_files;
mod lookups;
mod loopback;
mod pay;
mod verify;
