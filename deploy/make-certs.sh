#!/usr/bin/env bash
# make-certs.sh DIR: a private authority, one certificate for the whole cluster, and the Dask settings that use them.
set -euo pipefail
mkdir -p "${1:?usage: make-certs.sh DIR}"
cd "$1"
umask 077

if [ ! -f cert.pem ]; then
  key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
  openssl req -x509 "${key[@]}" -keyout ca.key -out ca.pem -days 825 -subj "/CN=distimvh authority" \
    -addext "keyUsage=critical,keyCertSign"
  openssl req "${key[@]}" -keyout key.pem -subj "/CN=distimvh" |
    openssl x509 -req -CA ca.pem -CAkey ca.key -set_serial 1 -days 825 -out cert.pem.new \
      -extfile <(printf '%s\n' "extendedKeyUsage=serverAuth,clientAuth" "authorityKeyIdentifier=keyid")
  mv cert.pem.new cert.pem
fi

{
  echo "export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True"
  printf 'export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=%q\n' "$PWD/ca.pem"
  for role in SCHEDULER WORKER CLIENT; do
    printf 'export DASK_DISTRIBUTED__COMM__TLS__%s__%s=%q\n' "$role" CERT "$PWD/cert.pem" "$role" KEY "$PWD/key.pem"
  done
} >tls.env
echo "Run 'source $PWD/tls.env' before starting the scheduler, each worker and each job."
