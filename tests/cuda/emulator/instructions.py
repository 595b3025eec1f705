"""The table of instructions: which handler in c/ runs each one, and on which operands.

Most need no entry here. `mul.wide.s32` finds the handler `int_mul_wide`, and `min.NaN.f32` finds
`float_min_NaN`. A modifier that nothing takes stays in the handler's name, so an unknown one is an error.
"""

import re
from functools import cache
from typing import NamedTuple

from .native import Kind, Space, Type

_KINDS = {"b": Kind.UNSIGNED, "u": Kind.UNSIGNED, "s": Kind.SIGNED, "f": Kind.FLOAT}
TYPES = {f"{letter}{bits}": Type(kind, bits) for letter, kind in _KINDS.items() for bits in (8, 16, 32, 64)}
TYPES |= {"pred": Type(Kind.UNSIGNED, 1), "bf16": Type(Kind.BRAIN_FLOAT, 16)}
_PAIRS = {"f16x2": "f16", "bf16x2": "bf16", "s16x2": "s16", "u16x2": "u16"}  # two values in one register

_DIRECTIONS = {"rn": 0, "rz": 1, "rm": 2, "rp": 3}
_TO_WHOLE = {f"{name}i": number for name, number in _DIRECTIONS.items()}
_SPACES = {"shared": Space.SHARED, "shared::cta": Space.SHARED, "local": Space.LOCAL}
# Addresses in these spaces say by themselves where they point.
_SPACES |= dict.fromkeys(("global", "const", "param", "param::entry", "param::func"), Space.GLOBAL)

_LESS, _EQUAL, _GREATER, _UNORDERED = 1, 2, 4, 8
_ORDERED = {"eq": _EQUAL, "ne": _LESS | _GREATER, "lt": _LESS, "le": _LESS | _EQUAL}
_ORDERED |= {"gt": _GREATER, "ge": _GREATER | _EQUAL}
_COMPARISONS = _ORDERED | {f"{name}u": outcomes | _UNORDERED for name, outcomes in _ORDERED.items()}
_COMPARISONS |= {"num": _LESS | _EQUAL | _GREATER, "nan": _UNORDERED}

# These change nothing where one warp runs at a time, and every result is as accurate as it can be.
_WITHOUT_EFFECT = re.compile(
    r"sync|aligned|uni|approx|full|noftz|volatile|relaxed|acquire|release|acq_rel|cta|gpu|sys|nc|c[ag]|L[12]::.*"
    r"|v[248]|x[124]|m8n8"  # the operands show these sizes too
)
_ALL_LANES = "-1"


class Opcode(NamedTuple):
    """`cvt.rn.ftz.f32.f64` has the name cvt, the modifiers rn and ftz, and two types."""

    name: str
    modifiers: tuple
    types: tuple

    @property
    def type(self):
        return TYPES[self.types[-1]]

    def take(self, choices, default=None):
        """The value in `choices` of the modifier that is there, and the opcode without it."""
        rest = tuple(each for each in self.modifiers if each not in choices)
        found = [choices[each] for each in self.modifiers if each in choices]
        return found[0] if found else default, self._replace(modifiers=rest)

    def handler(self, name=None):
        return "_".join((name or self.name, *self.modifiers))


@cache
def _read(text):
    name, *parts = text.split(".")
    types = tuple(each for each in parts if each in TYPES or each in _PAIRS)
    modifiers = tuple(each for each in parts if each not in types and not _WITHOUT_EFFECT.fullmatch(each))
    return Opcode(name, modifiers, types)


def lower(out, text, operands):
    """Adds the steps of one instruction to the Assembler `out`."""
    opcode = _read(text)
    if opcode.name != "cvt" and opcode.types and opcode.types[-1] in _PAIRS:
        _pairwise(out, opcode, *operands)
    else:
        TABLE.get(opcode.name, _arithmetic)(out, opcode, *operands)


def _float_fields(opcode, directions=_DIRECTIONS):
    rounding, opcode = opcode.take(directions, 0)
    flush, opcode = opcode.take({"ftz": True}, False)
    saturate, opcode = opcode.take({"sat": True}, False)
    return opcode, {"rounding": rounding, "flush": flush, "saturate": saturate}


def _typed(out, opcode, operands, **fields):
    if opcode.type.is_float:
        opcode, more = _float_fields(opcode)
        out.emit(f"float_{opcode.handler()}", operands, source=opcode.type, **fields, **more)
    else:
        out.emit(f"int_{opcode.handler()}", operands, source=opcode.type, **fields)


def _arithmetic(out, opcode, *operands):
    widens = "wide" in opcode.modifiers
    _typed(out, opcode, operands, result=Type(opcode.type.kind, opcode.type.bits << widens))


def _pairwise(out, opcode, result, *operands):
    single = opcode._replace(types=tuple(_PAIRS.get(each, each) for each in opcode.types))
    halves = [[out.temporary(), out.temporary()] for _ in (result, *operands)]
    for whole, parts in zip(operands, halves[1:], strict=True):
        out.emit("unpack", [whole, *parts], source=TYPES["b32"], count=2)
    if opcode.name == "setp":
        halves[0] = result.split("|")
    for each in zip(*halves, strict=True):
        TABLE.get(opcode.name, _arithmetic)(out, single, *each)
    if opcode.name != "setp":
        out.emit("pack", [result, *halves[0]], source=TYPES["b32"], count=2)


def _on_bits(out, opcode, *operands):
    out.emit(f"int_{opcode.handler()}", operands, source=Type(Kind.UNSIGNED, opcode.type.bits))


def _move(out, opcode, target, value):
    if isinstance(target, list):
        out.emit(opcode.handler("unpack"), [value, *target], source=opcode.type, count=len(target))
    elif isinstance(value, list):
        out.emit(opcode.handler("pack"), [target, *value], source=opcode.type, count=len(value))
    else:
        _on_bits(out, opcode, target, value)


def _compare(out, opcode, result, a, b, other=None):
    """The outcome may be combined with another predicate."""
    outcomes, opcode = opcode.take(_COMPARISONS)
    combine, opcode = opcode.take({each: each for each in ("and", "or", "xor")})
    outcome = out.temporary() if combine else result
    _typed(out, opcode._replace(name="setp"), [outcome, a, b], option=outcomes, result=TYPES["pred"])
    if combine:
        out.emit(f"int_{combine}", [result, outcome, other], source=TYPES["pred"])


def _compare_to_value(out, opcode, result, *operands):
    true = {"u32": "-1", "s32": "-1", "f16": "0x3C00", "bf16": "0x3F80", "f32": "0x3F800000"}[opcode.types[0]]
    _compare(out, opcode, outcome := out.temporary(), *operands)
    out.emit("int_selp", [result, true, "0", outcome])


def _convert(out, opcode, target, value, lower_value=None):
    if opcode.types[0] in _PAIRS:
        low, high = out.temporary(), out.temporary()
        single = opcode._replace(types=(_PAIRS[opcode.types[0]], opcode.types[1]))
        _convert(out, single, high, value)
        _convert(out, single, low, lower_value)
        return out.emit("pack", [target, low, high], source=TYPES["b32"], count=2)
    result, source = (TYPES[each] for each in opcode.types)
    name, fields = "int_mov", {}
    if source.is_float or result.is_float:
        whole = any(each in _TO_WHOLE for each in opcode.modifiers)
        opcode, fields = _float_fields(opcode, _DIRECTIONS | _TO_WHOLE)
        name = "float_round" if whole else "float_convert"
        name = "int_to_float" if not source.is_float else name if result.is_float else "float_to_integer"
    out.emit(opcode.handler(name), [target, value], source=source, result=result, **fields)


def _convert_address(out, opcode, target, address):
    space, opcode = opcode.take(_SPACES)
    name, opcode = opcode.take({"to": "int_sub"}, "int_add")
    out.emit(opcode.handler(name), [target, address, str(space.start)], source=opcode.type)


def _addressed(opcode, address):
    """The opcode without its space, the base of `[base+offset]`, and the fields that complete it."""
    space, opcode = opcode.take(_SPACES, Space.GLOBAL)
    base, _, offset = address[1:-1].partition("+")
    return opcode, base, {"space": space, "option": int(offset or "0", 0)}


def _store(out, opcode, address, values, **more):
    opcode, base, fields = _addressed(opcode, address)
    values = values if isinstance(values, list) else [values]
    out.emit(opcode.handler(), [base, *values], source=opcode.type, count=len(values), **fields, **more)


def _load(out, opcode, values, address, **more):
    _store(out, opcode, address, values, **more)


def _atomic(out, opcode, old, address, *values):
    opcode, base, fields = _addressed(opcode, address)
    out.emit(opcode.handler("atom"), [old, base, *values], source=opcode.type, **fields)


def _copy(out, opcode, *operands):
    """cp.async, and the instructions that group such copies and wait for them."""
    if len(operands) > 1:
        target, source, size, *read = operands
        operands = [out.temporary(), out.temporary(), size, *(read or [size])]
        for whole, address in zip(operands, (target, source), strict=False):
            _, base, fields = _addressed(opcode, address)
            out.emit("int_add", [whole, base, str(fields["option"])])
    out.emit(opcode.take(_SPACES)[1].handler(), operands)


def _barrier(out, opcode, which):
    if opcode.modifiers == ("warp",):
        return out.emit("nothing", members=out.operand(which))
    if which != "0":
        raise NotImplementedError("only barrier 0 is emulated")
    out.emit(opcode.handler("barrier"))


def _shuffle(out, opcode, results, value, b, c, members):
    result, _, found = results.partition("|")
    out.emit(opcode.handler(), [result, found or "_", value, b, c], members=out.operand(members))


def _across_lanes(out, opcode, *operands):
    out.emit(opcode.handler(), operands, source=opcode.type, members=out.operand(operands[-1]))


def _require_float16(opcode):
    if opcode.types[:3] != ("f32", "f16", "f16"):
        raise NotImplementedError("only float16 products with float32 sums are emulated")


def _warp_product(out, opcode, *matrices):
    _require_float16(opcode)
    out.emit(
        opcode.handler(), [each for tiles in matrices for each in tiles], members=out.operand(_ALL_LANES)
    )


def _warp_group_product(out, opcode, *operands):
    """It runs at once, so the instructions that wait for it have nothing to do."""
    if opcode.modifiers[0] in ("fence", "commit_group", "wait_group"):
        return
    _require_float16(opcode)
    sums, left, right, adds, left_sign, right_sign, *transposed = operands
    if opcode.modifiers != ("mma_async", f"m64n{2 * len(sums)}k16") or (left_sign, right_sign) != ("1", "1"):
        raise NotImplementedError("only the plain dense product is emulated")
    where, left = ("registers", left) if isinstance(left, list) else ("shared", [left, transposed[0]])
    operands = [adds, right, transposed[-1], *sums, *left]
    out.emit(f"wgmma_from_{where}", operands, count=len(sums), members=out.operand(_ALL_LANES))


def _call(out, opcode, *operands):
    results, name, arguments = operands if isinstance(operands[0], list) else ([], *operands)
    if out.operation.guard:
        raise NotImplementedError("a guarded call is not emulated")
    out.inline(name, [*results, *arguments])


def _plain(out, opcode, *operands):
    out.emit(opcode.handler(), operands)


def _nothing(out, opcode, *operands):
    """Every store is seen at once, and there are no caches."""


TABLE = {
    # Values
    "mov": _move,
    "selp": _on_bits,
    "setp": _compare,
    "set": _compare_to_value,
    "cvt": _convert,
    # Memory
    "cvta": _convert_address,
    "ld": _load,
    "st": _store,
    "atom": _atomic,
    "red": lambda out, opcode, *operands: _atomic(out, opcode, "_", *operands),
    "cp": _copy,
    "fence": _nothing,
    "membar": _nothing,
    # Control
    "bra": lambda out, opcode, label: out.emit(opcode.handler(), option=out.label(label)),
    "call": _call,
    "ret": lambda out, opcode: out.leave(),
    "exit": _plain,
    "trap": _plain,
    "bar": _barrier,
    "barrier": _barrier,
    # Whole warps
    "activemask": _plain,
    "shfl": _shuffle,
    "vote": _across_lanes,
    "redux": _across_lanes,
    "ldmatrix": lambda out, *given: _load(out, *given, members=out.operand(_ALL_LANES)),
    "stmatrix": lambda out, *given: _store(out, *given, members=out.operand(_ALL_LANES)),
    "mma": _warp_product,
    "wgmma": _warp_group_product,
}
