"""`make bench`, or `make bench ONLY="recall crashes"` for some."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
NOT_BENCHMARKS = ("__main__", "agents", "average_voice", "homes", "old_home")
names = [name for name in names if name not in NOT_BENCHMARKS]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--data",
    type=Path,
    required=True,
    help="The folder of public data sets; see docs/benchmarks.md.",
)
parser.add_argument("only", nargs="*", help=f"Any of: {', '.join(names)}.")
options = parser.parse_args()
for name in options.only or names:
    module = importlib.import_module(f"bench.{name}")
    if hasattr(module, "run"):
        print(f"\n{name}: {module.__doc__.splitlines()[0]}", flush=True)
        if missing := [
            each for each in getattr(module, "NEEDS", ()) if not (options.data / each).exists()
        ]:
            print(f"  skipped: {options.data} has no {missing[0]}", file=sys.stderr)
            continue
        for line in module.run(options.data):
            print(f"  {line}", flush=True)
