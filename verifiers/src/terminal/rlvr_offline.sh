# Lets a test script that fetches its tools go on without a network, with those that the machine has.

apt() { :; }
apt-get() { :; }
pip() { [ "${1-}" = install ] || command pip "$@"; }
pip3() { pip "$@"; }
python3() { [ "${*:1:3}" = "-m pip install" ] || command python3 "$@"; }
python() { python3 "$@"; }
curl() { [[ $* = *//astral.sh/* ]] || command curl "$@"; }
uv() { [ "$1" != run ] || uvx "${@:2}"; }

uvx() {
  while [[ $1 = -* ]]; do
    case $1 in -p | -w | --python | --from | --with | --with-* | --index* | --project) [[ $1 = *=* ]] || shift ;; esac
    shift
  done
  "$@"
}

# Nothing was installed, so only the episode can have written these.
source() { [[ $1 = */bin/env || $1 = */bin/activate ]] || builtin source "$@"; }
.() { source "$@"; }

export -f apt apt-get pip pip3 python3 python curl uv uvx source .
