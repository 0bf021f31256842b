#!/usr/bin/env bash
# image-root.sh BINARY FOLDER: gathers all that the image holds: the command, its libraries and the public authorities.
set -euo pipefail
install -D "$1" "$2/usr/local/bin/rehome"
for file in $(ldd "$1" | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt; do
  install -D "$file" "$2$file"
done
echo 'rehome:x:65532:65532::/data:' >"$2/etc/passwd"
