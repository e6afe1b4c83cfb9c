"""The command line."""

from duoduo.starting import imports_uncollected


def main() -> None:
    with imports_uncollected():
        from duoduo.cli import commands
    commands.main()
