#!/usr/bin/env bash
# Makes the image $1 from this machine's Rust, C compiler and crates, to stand in for a Rust image where
# none can be pulled. Further arguments go to `docker import`. Run it at the top of the source tree.
set -euo pipefail

extra=$(mktemp -d)
trap 'rm -r "$extra"' EXIT
mkdir -p "$extra"/{.cargo,tmp,usr/bin}
cargo vendor --quiet --locked "$extra/vendor"
printf '[source.crates-io]\nreplace-with = "here"\n[source.here]\ndirectory = "/vendor"\n' \
  >"$extra/.cargo/config.toml"

rust=$(rustc --print sysroot)
programs=(/bin/sh /usr/bin/{ar,as,cc,install,ld,rm} "$rust"/bin/{cargo,rustc})
gcc=$(dirname "$(cc -print-libgcc-file-name)")
programs+=("$gcc/cc1")
{
  printf '%s\n' "${programs[@]}" "$gcc"/{*.o,libgcc*,collect2,lto-wrapper,liblto_plugin.so}
  dpkg-query --listfiles libc6-dev linux-libc-dev | grep '\.h$'
  find "$gcc/include" -name '*.h'
  ldd "${programs[@]}" "$rust"/lib/rustlib/*/bin/rust-lld | grep -oP '\s\K/\S+' | grep -v "^$rust"
  dpkg-query --listfiles libc6 libc6-dev libgcc-s1 | grep -E -- '-linux-gnu/[^/]+\.(a|o|so[.0-9]*)$'
} | sort -u | xargs cp --dereference --parents --target-directory "$extra"

tar -c -C "$extra" . -C / "${rust#/}/lib" |
  docker import --change "ENV PATH=$rust/bin:/usr/bin:/bin" "${@:2}" - "$1"
