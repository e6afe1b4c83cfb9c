# A second browser for the page, and axe-core in .venv/axe, which checks its accessibility.
(
  set -eu
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq firefox-esr
  node="$PWD/.venv/runtimes/node"
  [ -x "$node/bin/node" ] || micromamba create -y -q -p "$node" -c conda-forge nodejs=22
  PATH="$node/bin:$PATH" npm install --prefix "$PWD/.venv/axe" --ignore-scripts --no-audit --no-fund \
    --save-exact axe-core@4.14.1
)
