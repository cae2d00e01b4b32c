"""Mends a trace that is not valid JSON because the profiler wrote text into it without escaping it.

Kineto does that to names, to arguments such as call stacks, and to the user's metadata. It also writes `inf` and `nan`.
It puts each of those on a line of its own, so a line can be mended without reading the rest.
"""

import json
import re

_LINE_OF_FIELDS = re.compile(r'^[ \t]*"(?=[^\n]*":)[^\n]*[^\s{\[](?=[ \t\r]*$)', re.MULTILINE)
_NAME = re.compile(r'(\s*(?:"\w+": "\w*", )*"name": )"(.*)"(,?)')
_NAME_BEFORE_IDS = re.compile(r'(\s*(?:"\w+": "\w*", )*"name": )"(.*)"(, "pid": [^,]*, "tid": [^,]*,)')
_OF_AN_EVENT = re.compile(r'\s*"(?:ph|cat|pid|tid|ts|dur)":')
_USED_ARGUMENT = re.compile(r'"(?:device|stream|correlation|External id|bytes)": ?\d+')
_NAME_OVER_LINES = re.compile(r'(?<=", "name": )"((?:(?![^\n]*"pid": )[^\n]*\n){1,200}[^\n]*?)"(?=, "pid": )')
_LEGACY_NAME = re.compile(r'(?<=\{"name": )"(.{0,10000}?)"(?=, "ph": )', re.DOTALL)


def _is_valid(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except ValueError:
        return False
    return True


def mended(text: str) -> tuple[str, int]:
    """Gives the text with names escaped and unreadable arguments left out, and the number of places that changed."""
    count = 0

    def mend_line(found: re.Match[str]) -> str:
        nonlocal count
        line = found[0]
        if _is_valid(f"{{{line.removesuffix(',')}}}"):
            return line
        if name := _NAME_BEFORE_IDS.fullmatch(line) or _NAME.fullmatch(line):
            count += 1
            return name[1] + json.dumps(name[2]) + name[3]
        if _OF_AN_EVENT.match(line):  # the profiler writes these correctly, so this is real damage
            return line
        count += 1
        return ", ".join(['"": null', *_USED_ARGUMENT.findall(line)]) + "," * line.endswith(",")

    def mend_name(found: re.Match[str]) -> str:
        nonlocal count
        if _is_valid(found[0]) and "\n" not in found[0]:
            return found[0]
        count += 1
        return json.dumps(found[1])

    if text.startswith('[{"name": '):  # the legacy profiler's, which is all on one line
        fixed = _LEGACY_NAME.sub(mend_name, text)
    else:
        fixed = _LINE_OF_FIELDS.sub(mend_line, _NAME_OVER_LINES.sub(mend_name, text))
    return fixed, count
