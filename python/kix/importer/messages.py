"""Says where in the user's code something went wrong, and why."""

import os
import re
import traceback

import torch

_LIBRARY_FOLDERS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_LONGEST_QUOTE = 300


def is_users_file(path: str) -> bool:
    is_python = os.path.dirname(path) == os.path.dirname(os.__file__) or path.startswith("<frozen")
    return not is_python and not path.startswith((*_LIBRARY_FOLDERS, "<eval_with_key>"))


def users_line(stack_trace: str) -> str:
    """ " at FILE:LINE: code" for the innermost frame of the user's, or nothing."""
    frames = re.findall(r'File "(.*)", line (\d+).*(?:\n(?! *File ") +(.*))?', stack_trace)
    for path, line, code in reversed(frames):
        if is_users_file(path) and (path, line) != ("<string>", "1"):  # PyTorch generates that.
            return f" at {path}:{line}" + (f": {code[:_LONGEST_QUOTE]}" if code else "")
    return ""


def place_of(error: BaseException) -> str:
    return users_line("".join(traceback.format_tb(error.__traceback__)))


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:_LONGEST_QUOTE]
