# The MCP conformance suite and acpx, in .venv/clients. They need Node 22, which they share with the runtimes.
(
  set -eu
  node="$PWD/.venv/runtimes/node"
  [ -x "$node/bin/node" ] || micromamba create -y -q -p "$node" -c conda-forge nodejs=22
  PATH="$node/bin:$PATH" npm install --prefix "$PWD/.venv/clients" --ignore-scripts --no-audit --no-fund --save-exact \
    @modelcontextprotocol/conformance@0.2.0-alpha.12 acpx@0.19.1
)
