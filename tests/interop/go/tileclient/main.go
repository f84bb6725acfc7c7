// Command tileclient checks a log with golang.org/x/mod's sumdb packages and torchwood's tile client.
//
//	tileclient URL LOG_VKEY OLD_HEAD_FILE INDEX...
//
// It verifies both tree heads, proves that the served one extends the old one, reads every entry,
// and proves the inclusion of each INDEX, whose entry it prints in hex.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"

	"filippo.io/torchwood"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func main() {
	ctx := context.Background()
	fetcher := must(torchwood.NewTileFetcher(os.Args[1]))
	key := must(note.NewVerifier(os.Args[2]))
	old := verifyTreeHead(must(os.ReadFile(os.Args[3])), key)
	tree := verifyTreeHead(must(fetcher.ReadEndpoint(ctx, "checkpoint")), key)

	hashes := torchwood.TileHashReaderWithContext(ctx, tree, fetcher)
	check(tlog.CheckTree(must(tlog.ProveTree(tree.N, old.N, hashes)), tree.N, tree.Hash, old.N, old.Hash))
	fmt.Printf("%d extends %d\n", tree.N, old.N)

	client := must(torchwood.NewClient(fetcher))
	// A pass stops before a partial bundle, and the next one reads it.
	for next := int64(0); next < tree.N; {
		for index := range client.Entries(ctx, tree, next) {
			next = index + 1
		}
		check(client.Err())
	}
	for _, arg := range os.Args[4:] {
		index := must(strconv.ParseInt(arg, 10, 64))
		entry, proof, err := client.Entry(ctx, tree, index)
		check(err)
		check(tlog.CheckRecord(proof, tree.N, tree.Hash, index, tlog.RecordHash(entry)))
		fmt.Printf("%d is %x\n", index, entry)
	}
}

func verifyTreeHead(signed []byte, key note.Verifier) tlog.Tree {
	verified := must(note.Open(signed, note.VerifierList(key)))
	head := must(torchwood.ParseCheckpoint(verified.Text))
	if head.Origin != key.Name() {
		log.Fatalf("the origin is %q, expected %q", head.Origin, key.Name())
	}
	return head.Tree
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
