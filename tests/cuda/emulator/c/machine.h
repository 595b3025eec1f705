// The emulated GPU, as its instructions see it. native.py mirrors the structs that Python fills in.
//
// A warp is 32 threads, called lanes, that run one instruction together. A register therefore holds 32
// values. Each has 64 bits, of which an instruction reads as many as its type has.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { LANES = 32, MOST_WARPS = 32, MOST_COPIES = 4096, JUNK = 0xF5 };

typedef uint64_t Register[LANES];
typedef uint32_t Mask;  // one bit for each lane

typedef enum { UNSIGNED, SIGNED, FLOAT, BRAIN_FLOAT } Kind;
typedef struct { int32_t kind, bits; } Type;

// The top byte of an address says which memory it is in. The rest is an offset or, if global, a host address.
typedef enum { GLOBAL, SHARED, LOCAL, PARAMETERS, CONSTANTS } Space;
enum { SPACE_SHIFT = 56 };

// How two values compare. A comparison's option is the set of these for which it is true.
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

typedef struct Warp Warp;
typedef struct Instruction Instruction;

struct Instruction {
    void (*run)(Warp *, const Instruction *);
    const int32_t *operands;  // register numbers, results first; literals have registers too
    int64_t option;           // whatever else the handler needs, such as an offset or a branch's target
    int32_t count;            // of the values in a vector operand
    int32_t guard;            // the predicate that switches lanes off, or -1
    int32_t guard_value;      // what that must be for a lane to run
    int32_t members;          // the register with the lanes that must all arrive first, or -1
    Type result, source;
    int32_t space, rounding, flush, saturate;
};

typedef struct {
    const Instruction *instructions;
    const uint64_t *literals;  // the values of the registers that follow the special ones
    uint8_t *parameters, *constants;
    int64_t n_registers, n_literals;
    int64_t shared_bytes, local_bytes, parameter_bytes, constant_bytes;
    uint32_t grid[3], block[3];
    int32_t device, backwards;
} Launch;

// An asynchronous copy to shared memory that has not landed yet.
typedef struct { uint64_t target; uint8_t bytes[16]; int size, group; } Copy;

struct Warp {
    int number;
    Register *registers;
    uint8_t *local;
    Mask alive;
    Mask together;    // the lanes that are at `pc`; the others are at their `resume_at`
    Mask active;      // those of them that the instruction's guard lets run
    Mask at_barrier;  // waiting for the rest of the block
    Mask parked;      // waiting for the rest of the warp
    int pc, yield_at, resume_at[LANES];
    bool carry[LANES];
    Copy copies[MOST_COPIES];
    int n_copies, n_groups;
};

extern const Launch *launch;

#define HANDLER(name) void op_##name(Warp *warp, const Instruction *instruction)
#define OPERAND(position) (warp->registers[instruction->operands[position]])
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)
#define EACH_LANE_OF(mask) EACH_LANE if ((mask) >> lane & 1)

// Abandons the launch.
_Noreturn void fault(const char *format, ...);

// The low bits of a value, widened to 64 as its type says.
static inline uint64_t extend(uint64_t value, Type type) {
    uint64_t sign = (uint64_t)(type.kind == SIGNED) << (type.bits - 1);
    return ((value & (~0ull >> (64 - type.bits))) ^ sign) - sign;
}

// Stores a result in the active lanes.
static inline void put(Warp *warp, uint64_t *restrict target, const uint64_t *restrict values, Type type) {
    uint64_t active = warp->active;
    for (uint64_t lane = 0; lane < LANES; lane++)
        target[lane] = active >> lane & 1 ? extend(values[lane], type) : target[lane];
}

// floats.c
double to_double(uint64_t bits, Type type);
uint64_t from_double(double value, Type type);

// memory.c
void clear_shared_memory(void);
void pass_barrier(void);
void load(Warp *warp, int lane, uint64_t address, void *value, int size);
void store(Warp *warp, int lane, uint64_t address, const void *value, int size);

static inline uint64_t address_in(Space space, uint64_t offset) {
    return space == GLOBAL ? offset : (uint64_t)space << SPACE_SHIFT | (uint32_t)offset;
}
