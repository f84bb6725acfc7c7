# It shows which files and folders the real binary syncs.
if ! command -v strace >/dev/null; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes strace
fi
