"""Reads PTX, NVIDIA's assembly language, into functions and statements. It gives them no meaning."""

import re
from typing import NamedTuple


class Variable(NamedTuple):
    space: str
    name: str
    size: int  # 0 for shared memory whose size the launch gives
    alignment: int
    initial: bytes


class Registers(NamedTuple):
    names: list


class Label(NamedTuple):
    name: str


class Operation(NamedTuple):
    guard: str | None  # "%p1" or "!%p1"
    opcode: str
    operands: list  # of text, or of lists for {vectors} and (arguments)
    text: str


class Function(NamedTuple):
    parameters: list  # results first
    threads: int | None  # the block size that it must be launched with
    body: list  # of the four kinds above, and of lists for nested scopes


class Module(NamedTuple):
    variables: list
    functions: dict


_IGNORED = re.compile(
    r"//[^\n]*|^\s*\.(?:loc|file|version|target|address_size)\s[^\n]*|\.pragma[^;]*;|\.section\s[^}]*}", re.M
)
_NEXT = re.compile(
    r"""\s*(?: (?P<open>\{) | (?P<close>\}) | (?P<label>[\w$]+):(?!:)
             | (?:\.\w+\s+)? \.(?:entry|func) (?P<header>[^{;]*) (?P<ending>[{;])
             | (?P<statement>[^;]*); )""",
    re.X,
)
_HEADER = re.compile(
    r"\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*(?:\((?P<given>[^)]*)\))?(?P<rest>.*)", re.S
)
_VARIABLE = re.compile(r"(?P<words>.*\s)(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?", re.S)
_OPERATION = re.compile(r"(?:@(!?[%\w$]+)\s+)?([\w.:]+)(.*)", re.S)
_OPERAND = re.compile(r"[{(]([^})]*)[})]|([^,]+)")


def parse(text):
    module, text, position = Module([], {}), _IGNORED.sub("", text), 0
    scopes = [module.variables]
    while found := _NEXT.match(text, position):
        position = found.end()
        if found["open"]:
            scopes[-1].append([])
            scopes.append(scopes[-1][-1])
        elif found["close"]:
            scopes.pop()
        elif found["label"]:
            scopes[-1].append(Label(found["label"]))
        elif found["ending"] == "{":
            name, function = _function(found["header"])
            module.functions[name] = function
            scopes.append(function.body)
        elif found["statement"]:
            scopes[-1].append(_statement(found["statement"]))
    if rest := text[position:].strip("\0 \t\n"):
        raise NotImplementedError(f"The emulator cannot read the PTX from {rest[:80]!r}")
    return module


def _function(header):
    parts = _HEADER.fullmatch(header)
    declared = ",".join(each for each in parts.group("results", "given") if each and each.strip())
    threads = re.search(r"\.reqntid\s+(\d+)", parts["rest"])
    parameters = [_variable(each) for each in declared.split(",") if each]
    return parts["name"], Function(parameters, threads and int(threads[1]), [])


def _statement(text):
    if text.startswith(".reg"):
        names = []
        for name, count in re.findall(r"([%\w$]+)(?:<(\d+)>)?", re.sub(r"\.\w+", "", text)):
            names += [f"{name}{number}" for number in range(int(count))] if count else [name]
        return Registers(names)
    if text.startswith("."):
        return _variable(text)
    guard, opcode, rest = _OPERATION.fullmatch(text).groups()
    operands = [
        single or [each for each in several.split(",") if each]
        for several, single in _OPERAND.findall("".join(rest.split()))
    ]
    return Operation(guard, opcode, operands, text)


def _variable(text):
    declaration, _, values = text.partition("=")
    parts = _VARIABLE.fullmatch(declaration.strip())
    space = re.search(r"\.(param|shared|local|global|const)\b", parts["words"])[1]
    width = int(re.search(r"\.[bsuf](\d+)", parts["words"])[1]) // 8
    # After .ptr, an alignment is that of the memory pointed to.
    alignment = re.search(r"\.align\s+(\d+)", parts["words"].partition(".ptr")[0])
    count = 1 if parts["count"] is None else int(parts["count"] or 0)
    numbers = [literal(each) % 256**width for each in re.findall(r"[^{},\s]+", values)]
    initial = b"".join(each.to_bytes(width, "little") for each in numbers)
    return Variable(space, parts["name"], count * width, int(alignment[1]) if alignment else width, initial)


def literal(text):
    """The 64 bits of a number. Floats are written as their bits, after 0f or 0d."""
    return int(text[2:], 16) if text[:2].lower() in ("0f", "0d") else int(text.rstrip("U"), 0) % 2**64
