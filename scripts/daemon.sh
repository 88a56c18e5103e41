# shellcheck shell=bash
# Sourced by scripts that need daemons. They are stopped, and their data deleted, when the script ends.
# AMPDB names the binary, and TOOLS the directory in which clients are installed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
AMPDB=$(realpath --canonicalize-missing "${AMPDB:-$root/target/release/ampdb}")
export AMPDB
tools=${TOOLS:-$root/target/clients}
mkdir -p "$tools"
scratch=$(mktemp -d "$tools/data.XXXXXX")
daemons=()
urls=()
trap 'kill "${daemons[@]}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT

# Starts a daemon on a free port, and adds its URL to urls.
start_daemon() {
    local name=$scratch/${#daemons[@]} password=$RANDOM$RANDOM$RANDOM address
    mkfifo "$name.out"
    AMPDB_PASSWORD=$password "$AMPDB" serve --data "$name" --listen 127.0.0.1:0 --log warn "$@" >"$name.out" &
    daemons+=($!)
    read -r _ _ address <"$name.out"
    urls+=("postgres://dbc:$password@$address/dbc")
}

# Installs a Debian package unless the program that it is wanted for is there.
install_program() {
    command -v "$1" >/dev/null || { as_root apt-get update -qq && as_root apt-get install -qqy "$2"; }
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_python_packages() {
    [ -d "$tools/venv" ] || python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# Unpacks Debian's JDBC driver without installing it, and exports JDBC_JAR.
install_jdbc_driver() {
    install_program javac default-jdk-headless
    if [ ! -d "$tools/jdbc" ]; then
        apt-cache show libpostgresql-jdbc-java >/dev/null 2>&1 || as_root apt-get update -qq
        (cd "$scratch" && apt-get download -qq libpostgresql-jdbc-java)
        dpkg-deb --extract "$scratch"/libpostgresql-jdbc-java*.deb "$tools/jdbc"
    fi
    export JDBC_JAR=$tools/jdbc/usr/share/java/postgresql.jar
}
