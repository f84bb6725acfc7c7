use cedulon_core::{
    format::{
        Hash,
        merkle::{Frontier, leaf_hash},
    },
    tlog::Tile,
};

use crate::support::witness::Witness;

/// Tessera once served a full tile's URL with partial content, to be cached for a year.
#[test]
fn a_tile_is_served_only_with_its_final_content() {
    let dir = tempfile::tempdir().unwrap();
    let witness = Witness::start(dir.path(), &[]);
    let mut served = std::collections::HashMap::new();
    let mut size = 1;
    for next in [1, 2, 255, 256, 257] {
        witness.register_envelopes(size..next);
        size = next;
        for kind in ["0", "1", "entries", "statements"] {
            let item_count = if kind == "1" { size / 256 } else { size };
            for (name, width, end) in [
                ("000.p/1", 1, 1),
                ("000.p/2", 2, 2),
                ("000.p/255", 255, 255),
                ("000", 256, 256),
                ("001.p/1", 1, 257),
                ("001.p/2", 2, 258),
            ] {
                let path = format!("tile/{kind}/{name}");
                let response = witness.get(&format!("/{path}"));
                let header = |name| response.headers()[name].to_str().unwrap();
                let actual = (response.status().as_u16(), header("cache-control"));
                if end > item_count {
                    assert_eq!(actual, (404, "no-store"), "{path} at {size}");
                    continue;
                }
                assert_eq!(actual, (200, "public, max-age=31536000, immutable"));
                assert_eq!(header("content-type"), "application/octet-stream");
                let body = response.body();
                let actual = match kind {
                    "statements" => Tile::from_path(&path)
                        .unwrap()
                        .decode_statements(body)
                        .unwrap()
                        .len(),
                    "entries" => body.len() / 34,
                    _ => body.len() / 32,
                };
                assert_eq!(actual, width, "{path}");
                assert_eq!(served.entry(path).or_insert(body.clone()), body);
            }
        }

        let response = witness.get("/checkpoint");
        assert_eq!(
            response.headers()["content-type"],
            "text/plain; charset=utf-8"
        );
        assert_eq!(response.headers()["cache-control"], "public, max-age=1");
        let head = witness.wait_for_tree_head(size);
        assert!(head.is_signed_by(&witness.key) && head.size() == size);
    }

    let mut frontier = Frontier::default();
    for path in ["tile/statements/000", "tile/statements/001.p/1"] {
        for statement in Tile::from_path(path)
            .unwrap()
            .decode_statements(&served[path])
            .unwrap()
        {
            frontier.push(leaf_hash(&Hash::of(statement).0), |_, _| {});
        }
    }
    assert_eq!(
        frontier.to_tree().root(),
        witness.wait_for_tree_head(size).root()
    );
    for path in ["0/000.p/0", "0/000.p/256", "0/0", "63/000", "0/000/", ""] {
        assert_eq!(witness.get(&format!("/tile/{path}")).status(), 404);
    }
}
