"""Calling an object in another process, which may have other libraries. A JSON line is answered with another."""

import json
import subprocess
import sys


class Remote:
    def __init__(self, command, environment=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, text=True, env=environment, **pipes)

    def ask(self, method, **arguments):
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
        return json.loads(next(line for line in self._process.stdout if line.startswith("answer "))[7:])


def serve(peer):
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print("answer", json.dumps(getattr(peer, method)(**arguments)), flush=True)  # libraries log here too
