# The programs that the guides' commands use.
if ! command -v curl >/dev/null || ! command -v jq >/dev/null; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes curl jq
fi
