"""Killing the real daemon with SIGKILL, and checking the delivery promise afterwards."""

import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import suppress

from duoduo.client import DaemonDown
from duoduo.testing.script import call

# The daemon, with a trap just before and just after each system call that commits something.
TRAPPED = """
import itertools, os, sys
from duoduo.daemon.process import main
points = itertools.count(1)
def trap(name):
    real = getattr(os, name)
    def trapped(*arguments, **named):
        if next(points) == int(sys.argv[1]): os.kill(os.getpid(), 9)
        result = real(*arguments, **named)
        if next(points) == int(sys.argv[1]): os.kill(os.getpid(), 9)
        return result
    setattr(os, name, trapped)
for name in ("pwrite", "replace"): trap(name)
main()
"""


def script(request):
    """Runs a tool once for each message that asks for one, unless the history shows it."""
    for word in request.text.replace("\\n", " ").replace('"', " ").split():
        if word.startswith("tool-") and f"echo {word[5:]} " not in request.text:
            return call("Shell", command=f"echo {word[5:]} >> ran", write=True)
    return "done"


def start(cli, trap=0):
    """The daemon's process, once it is ready or dead."""
    reading, writing = os.pipe()
    variables = cli.variables | {"ALADUO_READY_FD": str(writing)}
    process = subprocess.Popen(
        [sys.executable, "-c", TRAPPED, str(trap)], env=variables, pass_fds=[writing]
    )
    os.close(writing)
    with open(reading) as ready:
        ready.readline()
    return process


def settle(cli):
    """Wait until every inbox is empty. Raises DaemonDown if the daemon dies first."""
    while any(each["waiting"] for each in cli.client.operate("session list", {}, print)):
        pass


def read_outbox(cli, session, delivered):
    """Take delivery as a channel does: show each reply, then acknowledge it."""
    count = next(
        each["unread"]
        for each in cli.client.operate("session list", {}, print)
        if each["key"] == session
    )
    stream = cli.client.events(session=session, unread="1")
    with suppress(DaemonDown):
        for _, event in zip(range(count), stream, strict=False):
            delivered.add(event["id"])
            cli.client.acknowledge(event)
    stream.close()


def violations(cli, acknowledged, delivered):
    """Every way in which the spine and the workspace break the promise."""
    stored, found = cli.spine(), []
    if [event["seq"] for event in stored] != list(range(1, len(stored) + 1)):
        found.append("the spine has a gap")
    results = [event for event in stored if event["type"] == "agent.result"]
    found += [json.dumps(event) for event in stored if event["type"] == "agent.error"]
    answers = Counter(name for event in results for name in event["payload"]["in_reply_to"])
    messages = [event for event in stored if event["type"] == "channel.message"]
    found += [
        f"{name} has {answers[name]} answers"
        for name in {*acknowledged, *(m["id"] for m in messages)}
        if answers[name] != 1
    ]
    found += [
        f"{text} was stored twice"
        for text, n in Counter(m["payload"]["text"] for m in messages).items()
        if n > 1
    ]
    for session in {event["session_key"] for event in messages}:
        order = [
            name
            for event in results
            if event["session_key"] == session
            for name in event["payload"]["in_reply_to"]
        ]
        if order != [event["id"] for event in messages if event["session_key"] == session]:
            found.append(f"{session} was answered out of order")
    found += [
        f"{event['id']} was never delivered" for event in results if event["id"] not in delivered
    ]
    ran = cli.home.workspace / "ran"
    return found + [
        f"tool {name} ran {n} times"
        for name, n in Counter(ran.read_text().split() if ran.exists() else ()).items()
        if n > 1
    ]
