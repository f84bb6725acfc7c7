# litewitness and witnessctl at the version in go.mod, and this project's Go around torchwood.
cd tests/interop/go
diff -u /dev/null <(gofmt -l .)
go vet ./...
go build -o "$INTEROP/go/" ./... tool
