"""Long work that must stay on the event loop gives way to conversations between its steps."""

import asyncio
import time

_LOOK_SECONDS = 0.001
_IDLE_SECONDS = 0.0003  # Of the loop's own work during one look.
_MOST_LOOKS = 50  # A loop that is never idle must not stop the work altogether.


async def give_way() -> None:
    """Return once the loop has nothing else to do. One turn takes many rounds of the loop."""
    for _ in range(_MOST_LOOKS):
        before = time.thread_time()
        await asyncio.sleep(_LOOK_SECONDS)
        if time.thread_time() - before < _IDLE_SECONDS:
            return
