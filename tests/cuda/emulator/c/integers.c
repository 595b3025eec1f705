// The table of instructions on integers, bits and predicates. `mul.lo.s32` is the row named mul_lo.
#include "machine.h"

// In an expression, a, b and c are the operands, widened to 64 bits as the instruction's type says.
// Operands of another type, such as the count of a shift, are read by AS_GIVEN.
#define AS_GIVEN(position) (given[position][lane])
#define INTEGER(name, expression)                                                                   \
    HANDLER(int_##name) {                                                                           \
        const Type type = instruction->source;                                                      \
        const int bits = type.bits;                                                                 \
        const bool is_signed = type.kind == SIGNED;                                                 \
        const uint64_t *given[] = {NULL, OPERAND(1), OPERAND(2), OPERAND(3), OPERAND(4)};           \
        Register result;                                                                            \
        EACH_LANE {                                                                                 \
            uint64_t a = extend(AS_GIVEN(1), type), b = extend(AS_GIVEN(2), type);                  \
            uint64_t c = extend(AS_GIVEN(3), type);                                                 \
            result[lane] = (expression);                                                            \
        }                                                                                           \
        put(warp, OPERAND(0), result, instruction->result);                                         \
    }

// Flipping the top bit puts signed values in the order of unsigned ones.
#define IS_LESS(a, b) (((a) ^ (uint64_t)is_signed << 63) < ((b) ^ (uint64_t)is_signed << 63))
#define HIGH_HALF(a, b) \
    (uint64_t)((is_signed ? (unsigned __int128)((__int128)(int64_t)(a) * (int64_t)(b)) : (unsigned __int128)(a) * (b)) >> bits)
#define COUNT(position) ((uint32_t)AS_GIVEN(position))

static inline uint64_t shift_right(uint64_t a, uint32_t count, bool is_signed) {
    uint64_t fill = -(uint64_t)(is_signed & a >> 63);
    return count > 63 ? fill : ((a ^ fill) >> count) ^ fill;
}

static inline uint64_t ones(uint32_t count) { return count > 63 ? ~0ull : (1ull << count) - 1; }

// A GPU does not trap on a division by zero, or on one that overflows.
static uint64_t quotient(uint64_t a, uint64_t b, bool is_signed) {
    return !b ? ~0ull : !is_signed ? a / b : b == ~0ull ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static int highest_bit(uint64_t a) { return a ? 63 - __builtin_clzll(a) : -1; }

static uint64_t bit_field(uint64_t a, uint8_t start, uint8_t length, bool is_signed) {
    Type field = {is_signed ? SIGNED : UNSIGNED, length > 64 ? 64 : length};
    return length ? extend(shift_right(a, start, is_signed), field) : 0;
}

static uint64_t insert_field(uint64_t field, uint64_t into, uint8_t start, uint8_t length) {
    return start > 63 ? into : (into & ~(ones(length) << start)) | (field & ones(length)) << start;
}

static uint64_t reversed(uint64_t a, int bits) {
    uint64_t result = 0;
    for (int bit = 0; bit < bits; bit++) result = result << 1 | (a >> bit & 1);
    return result;
}

// Each four bits of the selector pick one of eight bytes, or that byte's sign.
static uint32_t permuted(uint64_t bytes, uint32_t selector) {
    uint32_t result = 0;
    for (int position = 0; position < 4; position++, selector >>= 4) {
        int8_t byte = bytes >> 8 * (selector & 7);
        result |= (uint32_t)(uint8_t)(selector & 8 ? byte >> 7 : byte) << 8 * position;
    }
    return result;
}

static uint64_t by_truth_table(uint64_t a, uint64_t b, uint64_t c, uint8_t table) {
    uint64_t result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

INTEGER(mov, a)
INTEGER(selp, AS_GIVEN(3) & 1 ? a : b)
INTEGER(setp, (instruction->option & (IS_LESS(a, b) ? LESS : a == b ? EQUAL : GREATER)) != 0)

INTEGER(add, a + b)
INTEGER(sub, a - b)
INTEGER(neg, -a)
INTEGER(abs, (int64_t)a < 0 ? -a : a)
INTEGER(min, IS_LESS(a, b) ? a : b)
INTEGER(max, IS_LESS(a, b) ? b : a)
INTEGER(mul_lo, a * b)
INTEGER(mul_wide, a * b)
INTEGER(mul_hi, HIGH_HALF(a, b))
INTEGER(mad_lo, a * b + c)
INTEGER(mad_wide, a * b + AS_GIVEN(3))
INTEGER(mad_hi, HIGH_HALF(a, b) + c)
INTEGER(div, quotient(a, b, is_signed))
INTEGER(rem, a - b * quotient(a, b, is_signed))

INTEGER(and, a & b)
INTEGER(or, a | b)
INTEGER(xor, a ^ b)
INTEGER(not, ~a)
INTEGER(lop3, by_truth_table(a, b, c, AS_GIVEN(4)))
INTEGER(shl, COUNT(2) > 63 ? 0 : a << COUNT(2))
INTEGER(shr, shift_right(a, COUNT(2), is_signed))
INTEGER(shf_l_wrap, (b << 32 | a) << c % 32 >> 32)
INTEGER(shf_r_wrap, (b << 32 | a) >> c % 32)
INTEGER(shf_l_clamp, (b << 32 | a) << (c < 32 ? c : 32) >> 32)
INTEGER(shf_r_clamp, (b << 32 | a) >> (c < 32 ? c : 32))
INTEGER(popc, __builtin_popcountll(a))
INTEGER(clz, bits - 1 - highest_bit(a))
INTEGER(bfind, highest_bit(IS_LESS(a, 0) ? ~a : a))
INTEGER(bfind_shiftamt, a == 0 || (is_signed && a == ~0ull) ? -1 : bits - 1 - highest_bit(IS_LESS(a, 0) ? ~a : a))
INTEGER(brev, reversed(a, bits))
INTEGER(bfe, bit_field(a, b, c, is_signed))
INTEGER(bfi, insert_field(a, b, c, AS_GIVEN(4)))
INTEGER(prmt, permuted(b << 32 | a, c))

// Arithmetic on numbers longer than a register. A name with `cc` sets the carry; addc, subc and madc use it.
static uint64_t with_carry(Warp *warp, int lane, int bits, uint64_t a, uint64_t b, int sign, bool used, bool set) {
    __int128 total = (a & ones(bits)) + sign * ((__int128)(b & ones(bits)) + (used && warp->carry[lane]));
    if (set && warp->active >> lane & 1) warp->carry[lane] = total >> bits & 1;
    return total;
}

#define CARRYING(name, variant, a, b, sign)                                            \
    INTEGER(name##variant##_cc, with_carry(warp, lane, bits, a, b, sign, false, true)) \
    INTEGER(name##c##variant, with_carry(warp, lane, bits, a, b, sign, true, false))   \
    INTEGER(name##c##variant##_cc, with_carry(warp, lane, bits, a, b, sign, true, true))

CARRYING(add, , a, b, 1)
CARRYING(sub, , a, b, -1)
CARRYING(mad, _lo, a * b, c, 1)
CARRYING(mad, _hi, HIGH_HALF(a, b), c, 1)

// `mov` between one register and a vector of its parts, lowest first. Operands: the whole, then the parts.
HANDLER(pack) {
    Type part = {UNSIGNED, instruction->source.bits / instruction->count};
    Register whole = {0};
    for (int each = 0; each < instruction->count; each++)
        EACH_LANE whole[lane] |= extend(OPERAND(1 + each)[lane], part) << each * part.bits;
    put(warp, OPERAND(0), whole, instruction->source);
}

HANDLER(unpack) {
    Type part = {UNSIGNED, instruction->source.bits / instruction->count};
    for (int each = 0; each < instruction->count; each++) {
        Register shifted;
        EACH_LANE shifted[lane] = OPERAND(0)[lane] >> each * part.bits;
        put(warp, OPERAND(1 + each), shifted, part);
    }
}
