"""`python -m duoduo` is the command line."""

from duoduo.cli import main

main()
