"""Prints the companion's visible controls as a screen reader is told of them. It takes a pid."""

import json
import sys

import xa11y


def controls(element):
    for child in element.children():
        if child.visible and child.bounds:
            box = child.bounds
            yield {
                "role": child.role,
                "name": child.name or "",
                "value": child.value or "",
                "enabled": child.enabled,
                "centre": [box.x + box.width // 2, box.y + box.height // 2],
            }
            yield from controls(child)


if __name__ == "__main__":
    print(json.dumps(list(controls(xa11y.App.by_pid(int(sys.argv[1]), timeout=20)))))
