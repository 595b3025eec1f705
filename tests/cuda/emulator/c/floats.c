// The table of instructions on floats. `testp.finite.f64` is the row named testp_finite.
//
// Every type is worked on as a double and then rounded to its own width. For the four basic operations and
// the root, a double has enough spare digits that this equals one rounding. The scheduler sets the direction.
#include <float.h>
#include <math.h>

#include "machine.h"

typedef double Doubles[LANES];

#define REINTERPRET(from, to, value) (((union { from given; to wanted; }){value}).wanted)

double to_double(uint64_t bits, Type type) {
    if (type.bits == 64) return REINTERPRET(uint64_t, double, bits);
    if (type.bits == 32) return REINTERPRET(uint32_t, float, bits);
    if (type.kind == BRAIN_FLOAT) return REINTERPRET(uint32_t, float, bits << 16);
    return REINTERPRET(uint16_t, _Float16, bits);
}

// bfloat16 is the top half of a float32, and so has 8 significant bits.
static uint64_t to_brain_float(double value) {
    int last_place = (isnormal(value) && ilogb(value) > -126 ? ilogb(value) : -126) - 7;
    return REINTERPRET(float, uint32_t, ldexp(rint(ldexp(value, -last_place)), last_place)) >> 16;
}

uint64_t from_double(double value, Type type) {
    if (type.bits == 64) return REINTERPRET(double, uint64_t, value);
    if (isnan(value)) return (1ull << (type.bits - 1)) - 1;  // the one NaN that a GPU makes
    if (type.bits == 32) return REINTERPRET(float, uint32_t, value);
    return type.kind == BRAIN_FLOAT ? to_brain_float(value) : REINTERPRET(_Float16, uint16_t, value);
}

// `.ftz` turns subnormal float32 values into zero. CuPy compiles all of its kernels so.
static inline uint64_t flushed(uint64_t bits) { return bits & 0x7F800000 ? bits : bits & 0x80000000; }

// Both of these have a loop for each common type, which the compiler turns into vector code.
static void read_floats(const Instruction *instruction, const uint64_t *restrict bits, double *restrict values) {
    Type type = instruction->source, single = {FLOAT, 32};
    if (type.bits == 64) memcpy(values, bits, sizeof(Doubles));
    else if (type.bits == 16) EACH_LANE values[lane] = to_double(bits[lane], type);
    else if (instruction->flush) EACH_LANE values[lane] = to_double(flushed(bits[lane]), single);
    else EACH_LANE values[lane] = to_double(bits[lane], single);
}

static void put_floats(Warp *warp, const Instruction *instruction, double *values) {
    Type type = instruction->result, single = {FLOAT, 32};
    Register bits;
    if (instruction->saturate) EACH_LANE values[lane] = values[lane] > 0 ? fmin(values[lane], 1) : 0;
    if (type.bits == 64) memcpy(bits, values, sizeof bits);
    else if (type.bits == 16) EACH_LANE bits[lane] = from_double(values[lane], type);
    else EACH_LANE bits[lane] = from_double(values[lane], single);
    if (type.bits == 32 && instruction->flush) EACH_LANE bits[lane] = flushed(bits[lane]);
    put(warp, OPERAND(0), bits, type);
}

// In an expression, a, b and c are the first `arity` operands.
#define FROM_FLOATS(name, arity, Result, expression, finish)                                               \
    HANDLER(float_##name) {                                                                                \
        Doubles given[3];                                                                                  \
        Result result;                                                                                     \
        for (int each = 0; each < arity; each++) read_floats(instruction, OPERAND(1 + each), given[each]); \
        EACH_LANE {                                                                                        \
            double a = given[0][lane], b = given[1 % arity][lane], c = given[2 % arity][lane];             \
            result[lane] = (expression);                                                                   \
        }                                                                                                  \
        finish;                                                                                            \
    }
#define GIVES_FLOAT(name, arity, expression) \
    FROM_FLOATS(name, arity, Doubles, expression, put_floats(warp, instruction, result))
#define GIVES_INTEGER(name, arity, expression) \
    FROM_FLOATS(name, arity, Register, expression, put(warp, OPERAND(0), result, instruction->result))

// A NaN is passed over, and -0 is below +0.
static inline double smaller(double a, double b) { return isnan(a) || b < a || (b == a && signbit(b)) ? b : a; }
static inline double larger(double a, double b) { return -smaller(-a, -b); }

// A value beyond the integer's range gives the nearest end. NaN gives 0, but its lowest bits if either side has 64.
static uint64_t to_integer(double whole, Type source, Type type) {
    int digits = type.bits - (type.kind == SIGNED);
    double beyond = ldexp(1, digits), lowest = type.kind == SIGNED ? -beyond : 0;
    if (isnan(whole)) return source.bits == 64 || type.bits == 64 ? 1ull << (type.bits - 1) : 0;
    if (whole >= beyond) return ~0ull >> (64 - digits);
    return whole < 0 ? (uint64_t)(int64_t)fmax(whole, lowest) : (uint64_t)whole;
}

GIVES_FLOAT(add, 2, a + b)
GIVES_FLOAT(sub, 2, a - b)
GIVES_FLOAT(mul, 2, a * b)
GIVES_FLOAT(div, 2, a / b)
GIVES_FLOAT(fma, 3, instruction->source.bits == 32 ? fmaf(a, b, c) : fma(a, b, c))
GIVES_FLOAT(neg, 1, -a)
GIVES_FLOAT(abs, 1, fabs(a))
GIVES_FLOAT(copysign, 2, copysign(b, a))
GIVES_FLOAT(min, 2, smaller(a, b))
GIVES_FLOAT(max, 2, larger(a, b))
GIVES_FLOAT(min_NaN, 2, isunordered(a, b) ? NAN : smaller(a, b))
GIVES_FLOAT(max_NaN, 2, isunordered(a, b) ? NAN : larger(a, b))
GIVES_FLOAT(sqrt, 1, sqrt(a))
GIVES_FLOAT(rcp, 1, 1 / a)
GIVES_FLOAT(rsqrt, 1, 1 / sqrt(a))
GIVES_FLOAT(ex2, 1, exp2(a))
GIVES_FLOAT(lg2, 1, log2(a))
GIVES_FLOAT(sin, 1, sin(a))
GIVES_FLOAT(cos, 1, cos(a))
GIVES_FLOAT(convert, 1, a)
GIVES_FLOAT(round, 1, rint(a))

GIVES_INTEGER(setp, 2, (instruction->option & (a < b ? LESS : a == b ? EQUAL : a > b ? GREATER : UNORDERED)) != 0)
GIVES_INTEGER(testp_finite, 1, isfinite(a) != 0)
GIVES_INTEGER(testp_infinite, 1, isinf(a) != 0)
GIVES_INTEGER(testp_notanumber, 1, isnan(a) != 0)
GIVES_INTEGER(to_integer, 1, to_integer(rint(a), instruction->source, instruction->result))

HANDLER(int_to_float) {
    Doubles result;
    EACH_LANE {
        uint64_t bits = extend(OPERAND(1)[lane], instruction->source);
        long double exact = instruction->source.kind == SIGNED ? (long double)(int64_t)bits : bits;
        result[lane] = instruction->result.bits == 32 ? (float)exact : (double)exact;
    }
    put_floats(warp, instruction, result);
}
