"""Turns one kernel of a PTX module into what the scheduler runs: numbered registers and a flat list of steps.

Calls are inlined, so there is no stack.
"""

import ctypes
from collections import ChainMap
from itertools import count
from typing import NamedTuple

from . import instructions, native, ptx
from .native import Space

SPECIAL_REGISTERS = [f"%{name}.{axis}" for name in ("tid", "ctaid", "ntid", "nctaid") for axis in "xyz"]
SPECIAL_REGISTERS.append("%laneid")
_SPACES = {"shared": Space.SHARED, "local": Space.LOCAL, "global": Space.CONSTANTS, "const": Space.CONSTANTS}
_MOST_READ = 5  # a handler may look at this many operands, whether or not it has them


class Program(NamedTuple):
    instructions: ctypes.Array
    texts: list  # the PTX of each instruction
    literals: ctypes.Array
    constants: ctypes.Array
    n_registers: int
    parameters: list  # the offset and size of each
    sizes: dict  # bytes of each space, but for the shared memory that the launch adds
    threads: int | None


class Literal(NamedTuple):
    value: int


class Target:
    """A place to branch to. It may be named before its position is known."""

    position = None


class Assembler:
    """A name stands for a register's number, or for a Literal such as a variable's address."""

    def __init__(self, module):
        self.module, self.steps, self.operation = module, [], None
        self.sizes, self.constants = dict.fromkeys(Space, 0), bytearray()
        self._registers = count(len(SPECIAL_REGISTERS))
        known = {name: number for number, name in enumerate(SPECIAL_REGISTERS)}
        self._outermost = self._names = ChainMap({**known, "_": self.temporary(), "WARP_SZ": Literal(32)})
        self._labels, self._return_to = {}, None
        for variable in sorted(module.variables, key=lambda each: each.size == 0):
            self.declare(variable)

    def temporary(self):
        return next(self._registers)

    def declare(self, variable, space=None):
        """Gives a variable its place, and returns the offset. A call's parameters live in local memory."""
        space = space or _SPACES.get(variable.space, Space.LOCAL)
        offset = -(-self.sizes[space] // variable.alignment) * variable.alignment
        self.sizes[space] = offset + variable.size
        if space == Space.CONSTANTS:
            self.constants = self.constants.ljust(offset, b"\0") + variable.initial.ljust(
                variable.size, b"\0"
            )
        self._names[variable.name] = Literal(
            offset + space.start * (variable.space not in ("shared", "local"))
        )
        return offset

    def operand(self, given):
        if not isinstance(given, str):
            return given
        if given[0] == "!":
            self.emit("int_not", [opposite := self.temporary(), given[1:]], source=instructions.TYPES["pred"])
            return opposite
        return Literal(ptx.literal(given)) if given[0] in "-0123456789" else self._names[given]

    def label(self, name):
        return self._labels.setdefault(name, Target())

    def emit(self, handler, operands=(), *, source=instructions.TYPES["b64"], result=None, **fields):
        """Adds a step, under the guard of the operation in hand. `fields` are those of native.Instruction."""
        operands = [self.operand(each) for each in operands]
        if guard := self.operation and self.operation.guard:
            fields |= {"guard": self.operand(guard.lstrip("!")), "guard_value": guard[0] != "!"}
        fields |= {"run": native.handler(handler), "source": source, "result": result or source}
        self.steps.append((operands, fields, self.operation and self.operation.text))

    def leave(self):
        if self._return_to is None:
            self.emit("exit")
        else:
            self.emit("bra", option=self._return_to)

    def inline(self, name, arguments):
        if name not in self.module.functions:  # such as the report of a failed assertion
            return self.emit("trap")
        function, caller = self.module.functions[name], (self._names, self._labels, self._return_to)
        given = {each.name: self._names[it] for each, it in zip(function.parameters, arguments, strict=True)}
        self._names, self._labels, self._return_to = self._outermost.new_child(given), {}, Target()
        self.add(function.body)
        self._return_to.position = len(self.steps)
        self._names, self._labels, self._return_to = caller

    def add(self, scope):
        self._names = self._names.new_child()
        for statement in scope:
            match statement:
                case ptx.Operation():
                    self._add_operation(statement)
                case ptx.Registers(names):
                    self._names.maps[0].update(zip(names, self._registers, strict=False))
                case ptx.Label(name):
                    self.label(name).position = len(self.steps)
                case ptx.Variable():
                    self.declare(statement)
                case _:
                    self.add(statement)
        self._names, self.operation = self._names.parents, None

    def _add_operation(self, operation):
        self.operation = operation
        try:
            instructions.lower(self, operation.opcode, operation.operands)
        except (NotImplementedError, LookupError, ValueError) as error:
            raise NotImplementedError(f"The emulator does not know `{operation.text}`: {error}") from error

    def finish(self, parameters, threads):
        """Literals get the registers straight after the special ones, and the others move up."""
        used = (each for operands, fields, _ in self.steps for each in (*operands, fields.get("members")))
        literals = dict.fromkeys(each for each in used if isinstance(each, Literal))
        places = dict(zip(literals, count(len(SPECIAL_REGISTERS))))

        def number(operand):
            if isinstance(operand, Literal):
                return places[operand]
            return operand + len(literals) * (operand >= len(SPECIAL_REGISTERS))

        table = (native.Instruction * len(self.steps))()
        for position, (operands, fields, _) in enumerate(self.steps):
            for name in ("guard", "members"):
                fields[name] = number(fields.get(name, -1))
            if isinstance(fields.get("option"), Target):
                fields["option"] = fields["option"].position
            numbers = (ctypes.c_int32 * max(len(operands), _MOST_READ))(*map(number, operands))
            table[position] = native.Instruction(operands=numbers, **fields)
        return Program(
            table,
            [text for _, _, text in self.steps],
            (ctypes.c_uint64 * len(literals))(*(each.value for each in literals)),
            ctypes.create_string_buffer(bytes(self.constants)),
            number(self.temporary()),
            parameters,
            self.sizes,
            threads,
        )


def assemble(module, name):
    assembler, kernel = Assembler(module), module.functions[name]
    parameters = [(assembler.declare(each, Space.PARAMETERS), each.size) for each in kernel.parameters]
    shared = assembler.sizes[Space.SHARED]
    assembler.add(kernel.body)
    assembler.leave()
    if assembler.sizes[Space.SHARED] > shared and any(each.size == 0 for each in module.variables):
        raise NotImplementedError(f"{name} declares shared memory, and takes more from its launch.")
    return assembler.finish(parameters, kernel.threads)
