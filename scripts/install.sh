# shellcheck shell=bash
# The part of ./dev that installs what a command lacks.

: "${cache:?is set by ./dev}"

in_nix_shell() { [[ -n ${IN_NIX_SHELL:-} ]]; }

# need_packages DEBIAN_PACKAGE...
need_packages() {
  if in_nix_shell; then return; fi
  if ! has apt-get; then
    say "there is no apt here; this needs what Debian calls: $*"
    return
  fi

  local package missing=()
  for package; do
    if [[ $(dpkg-query --show --showformat '${db:Status-Abbrev}' "$package" 2>/dev/null) != *[ih]i* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    has sudo || die "as root, run: apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  say "installing ${missing[*]}"
  # One unreachable source fails the update, though the others may have all that is needed.
  "${apt[@]}" update || true
  "${apt[@]}" install --no-install-recommends --no-remove "${missing[@]}" >/dev/null ||
    die "could not install ${missing[*]}"
}

# need_venv NAME REQUIREMENTS_FILE: puts that Python environment first on the PATH.
need_venv() {
  if in_nix_shell; then return; fi
  local venv=$cache/$1
  if [[ ! -x $venv/bin/python3 || ! -x $venv/bin/pip ]]; then
    python3 -m venv --clear "$venv"
  fi
  if ! cmp --silent "$2" "$venv/requirements.txt"; then
    say "installing $2 into $venv"
    "$venv/bin/python3" -m pip install --quiet --disable-pip-version-check --requirement "$2" ||
      die "could not install $2"
    cp "$2" "$venv/requirements.txt"
  fi
  PATH=$venv/bin:$PATH
}

# Debian has no actionlint, so it may still be missing after this.
want_actionlint() {
  local prefix=$cache/actionlint
  PATH=$PATH:$prefix/bin
  if ! has actionlint && ! in_nix_shell && has micromamba; then
    say "installing actionlint into $prefix"
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge actionlint
  fi
}
