# PostgreSQL's programs, and PgBouncer. Tests that crash a server start their own.
if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || [ ! -x /usr/sbin/pgbouncer ]; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes postgresql pgbouncer
fi
