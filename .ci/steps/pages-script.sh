# The script of the witness's pages, linted and type-checked with the tools that node.sh installs.
tools=$INTEROP/node/node_modules/.bin
cd api/src/witness/pages/script
"$tools/biome" ci --error-on-warnings --indent-style space --line-width 100 .
"$tools/tsc" --allowJs --checkJs --noEmit --strict --noUncheckedIndexedAccess \
    --target es2023 --module es2022 --lib es2023,dom page.js read.js
