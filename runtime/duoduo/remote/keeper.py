"""The small process that dials again when the link drops. It sleeps while the link is up."""

import time

from duoduo.detached import Starter
from duoduo.home import Home
from duoduo.refusal import Failure
from duoduo.remote import link, ssh
from duoduo.store import locks
from duoduo_base.backoff import Backoff

REFUSED_PAUSE_SECONDS = 600  # A host that is refused often may ban this machine.


def keep(home: Home) -> None:
    backoff = Backoff(first=0.5, longest=15)
    while current := link.in_use(home):
        try:
            current.dial()
        except Failure as failure:
            is_passing = failure.code == ssh.UNREACHABLE
            time.sleep(backoff.failed() if is_passing else REFUSED_PAUSE_SECONDS)
        else:
            backoff.succeeded()
            current.wait_until_dropped()
            time.sleep(backoff.failed())


def main() -> None:
    home = Home.from_environment()
    is_alone = locks.claim(link.keeper_lock(home))
    Starter().ready()
    if is_alone:
        keep(home)


if __name__ == "__main__":
    main()
