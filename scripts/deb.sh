#!/usr/bin/env bash
# Builds ampdb_VERSION_ARCH.deb in target/, or in the directory given, and prints its path.
# AMPDB names a binary to package in place of a fresh release build. Needs dpkg-dev.
set -euo pipefail
umask 022

root=$(cd "$(dirname "$0")/.." && pwd)
if [ -z "${AMPDB:-}" ]; then
    cargo build --release --locked --manifest-path "$root/Cargo.toml"
    AMPDB=$root/target/release/ampdb
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tree

install -D -s "$AMPDB" "$tree/usr/bin/ampdb"
install -D -m 644 -t "$tree/etc" "$root/packaging/ampdb.toml"
install -D -m 644 -t "$tree/usr/lib/systemd/system" "$root/packaging/ampdb.service"
install -D -m 644 -t "$tree/usr/share/doc/ampdb" "$root"/docs/*.md
"$AMPDB" man "$tree/usr/share/man/man1"
gzip -9n "$tree"/usr/share/man/man1/*
for pair in bash:bash-completion/completions/ampdb zsh:zsh/vendor-completions/_ampdb \
    fish:fish/vendor_completions.d/ampdb.fish; do
    "$AMPDB" completions "${pair%%:*}" | install -D -m 644 /dev/stdin "$tree/usr/share/${pair#*:}"
done

# dpkg-shlibdeps runs only beside a debian/control.
install -D /dev/null "$work/debian/control"
depends=$(cd "$work" && dpkg-shlibdeps -O tree/usr/bin/ampdb 2>/dev/null)
version=$("$AMPDB" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
mkdir "$tree/DEBIAN"
echo /etc/ampdb.toml >"$tree/DEBIAN/conffiles"
cat >"$tree/DEBIAN/control" <<CONTROL
Package: ampdb
Version: $version
Architecture: $architecture
Maintainer: ${DEB_MAINTAINER:-The ampdb project}
Installed-Size: $(du -sk "$tree" | cut -f 1)
Depends: ${depends#shlibs:Depends=}
Section: database
Priority: optional
Description: shared-nothing SQL daemon for durable keyed inserts and full scans
 ampdb spreads each table over the cores of one machine by the hash of its
 primary index, and speaks PostgreSQL's protocol.
CONTROL

package=${1:-$root/target}/ampdb_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$tree" "$package" >/dev/null
echo "$package"
