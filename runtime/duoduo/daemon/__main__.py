"""`python -m duoduo.daemon` is the daemon."""

from duoduo.starting import imports_uncollected

with imports_uncollected():
    from duoduo.daemon.process import main

main()
