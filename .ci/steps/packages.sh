# The Python and JavaScript packages: built, and installed outside the checkout with this project's
# programs around them. The wheel is not optimised unless WHEEL_PROFILE is `release`.
# conda-forge's newest WebAssembly toolchain is older than the workspace's `rust-version`.
[ -x "$INTEROP/wasm/bin/rustc" ] ||
    micromamba create --quiet --yes --prefix "$INTEROP/wasm" --channel conda-forge \
        rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0
# The pure core alone must build for WebAssembly, with no host to give it randomness.
PATH=$INTEROP/wasm/bin:$PATH CARGO_TARGET_DIR=$PWD/target/wasm cargo check --locked --ignore-rust-version \
    --package cedulon-witness --no-default-features --target wasm32-unknown-unknown
PATH=$INTEROP/wasm/bin:$PATH CARGO_TARGET_DIR=$PWD/target/wasm bindings/js/build --ignore-rust-version

[ ! -L "$INTEROP/packages" ] || rm -rf "$(readlink "$INTEROP/packages")"
outside=$(mktemp -d)
ln -sfn "$outside" "$INTEROP/packages"
python3 -m venv "$outside/python"
"$outside/python/bin/pip" install --quiet maturin==1.17.3
PATH=$outside/python/bin:$PATH bindings/python/build "${WHEEL_PROFILE:-dev}"
"$outside/python/bin/pip" install --quiet --no-index target/wheels/*-abi3-*.whl

cp -R tests/interop/packages/node "$outside"
sed -n '/^```ts$/,/^```$/{/^```/!p;/^```$/q}' bindings/js/README.md >"$outside/node/src/seller.ts"
package=$(realpath target/npm/*.tgz)
cd "$outside/node"
npm ci --ignore-scripts --no-audit --no-fund
npm install --ignore-scripts --no-audit --no-fund --no-save "$package"
npx biome ci .
npx tsc
