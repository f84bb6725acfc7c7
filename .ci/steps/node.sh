# The published x402 SDK, and this project's TypeScript around it: linted, type-checked and built.
mkdir -p "$INTEROP/node"
rm -rf "$INTEROP/node/src" "$INTEROP/node/dist"
cp -R tests/interop/node/*.json tests/interop/node/src "$INTEROP/node"
cd "$INTEROP/node"
npm ci --ignore-scripts --no-audit --no-fund
npm run build
