# A PKCS#11 token in software.
if ! command -v softhsm2-util >/dev/null || ! command -v openssl >/dev/null; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes softhsm2 openssl
fi
