# The TypeScript example: linted, type-checked and built.
mkdir -p "$INTEROP/typescript"
rm -rf "$INTEROP/typescript/src" "$INTEROP/typescript/dist"
cp -R examples/typescript/*.json examples/typescript/src "$INTEROP/typescript"
cd "$INTEROP/typescript"
npm ci --ignore-scripts --no-audit --no-fund
npm run build
