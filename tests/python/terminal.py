"""Runs a program on a pseudo-terminal, and shows its screen as a terminal would."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
from contextlib import contextmanager, suppress

import pyte

from serving import wait_until

UP, DOWN, RIGHT, LEFT = "\x1b[A", "\x1b[B", "\x1b[C", "\x1b[D"
CTRL_C, CTRL_D, CTRL_R, CTRL_U, CTRL_Z, BACKSPACE = "\x03", "\x04", "\x12", "\x15", "\x1a", "\x7f"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Terminal:
    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        os.set_blocking(self.keyboard, False)
        self.output = b""
        self.screen = pyte.Screen(100, 100)
        self._stream = pyte.ByteStream(self.screen)
        self.resize(100)

    def resize(self, columns):
        self.screen.resize(columns=columns)
        size = struct.pack("4H", self.screen.lines, columns, 0, 0)
        fcntl.ioctl(self.keyboard, termios.TIOCSWINSZ, size)

    def modes(self):
        return termios.tcgetattr(self.device)

    def read(self):
        """All that was written so far."""
        with suppress(BlockingIOError):
            part = os.read(self.keyboard, 1 << 16)
            self.output += part
            self._stream.feed(part)
        return self.output

    def type(self, keys):
        rest = keys.encode()
        while rest:
            self.read()
            if select.select([], [self.keyboard], [], 0.02)[1]:
                rest = rest[os.write(self.keyboard, rest) :]

    def text(self):
        self.read()
        # Not screen.display, which takes long over the empty cells.
        rows = (self.screen.buffer[y] for y in range(self.screen.lines))
        lines = ("".join(row[x].data for x in range(max(row, default=-1) + 1)) for row in rows)
        return "\n".join(line.rstrip() for line in lines).rstrip()

    def wait_for(self, condition):
        """Until the screen's text meets `condition`."""
        try:
            wait_until(lambda: condition(self.text()), "the screen")
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.text()}") from None
        return self.text()

    def wait_for_end(self, ending):
        return self.wait_for(lambda text: text.endswith(ending))

    def wait_for_exit(self):
        wait_until(lambda: (self.read(), self.process.poll())[1] is not None, "the exit")
        self.read()
        return self.process.returncode


@contextmanager
def on_terminal(command, variables=None, **popen):
    terminal = Terminal()
    terminal.first_modes = terminal.modes()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal.device)
    terminal.process = subprocess.Popen(
        ["setsid", "--ctty", *map(str, command)],
        env=os.environ | {"TERM": "xterm"} | (variables or {}),
        **streams | popen,
    )
    try:
        yield terminal
    finally:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.keyboard)
        os.close(terminal.device)
