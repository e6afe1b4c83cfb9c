# Node 22, Pi and Grok for the conformance suite, in .venv/runtimes. `make install` has brought Claude and Codex.
# Nothing goes on the PATH, so no other test can start one of them by accident.
(
  set -eu
  root="$PWD/.venv/runtimes"
  [ -x "$root/node/bin/node" ] || micromamba create -y -q -p "$root/node" -c conda-forge nodejs=22
  export PATH="$root/node/bin:$PATH"
  npm install --prefix "$root" --ignore-scripts --no-audit --no-fund --save-exact \
    @earendil-works/pi-coding-agent@1.11.0 @xai-official/grok@1.0.41
  # On its first start, Grok's wrapper unpacks the program into its home.
  env -i PATH="$PATH" HOME="$root/grok" GROK_HOME="$root/grok" "$root/node_modules/.bin/grok" --version
)
