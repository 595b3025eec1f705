// Loads and stores. Each is checked for alignment and bounds and, in shared memory, for races.
#include "machine.h"

enum { PAGE = 512, MOST_SHARED = 228 * 1024 };

// Device memory is one stretch of host memory, which memory.py hands out in whole pages.
typedef struct { uint16_t usable_bytes, device; } Page;
uint64_t arena_start, arena_bytes;
Page *pages;

// Warps run in any order between two barriers, which is called a phase here. So within one phase, a byte
// that one warp changes must not be touched by another.
typedef struct { uint32_t phase, readers, writers; } Visits;
static uint8_t shared[MOST_SHARED];
static Visits visits[MOST_SHARED];
static uint32_t phase;

void clear_shared_memory(void) { memset(shared, JUNK, launch->shared_bytes); }

void pass_barrier(void) { phase++; }

// `written` is null for a read.
static void check_for_race(const Warp *warp, uint64_t offset, const uint8_t *written, int size) {
    uint32_t self = 1u << warp->number;
    for (int byte = 0; byte < size; byte++) {
        Visits *seen = &visits[offset + byte];
        if (seen->phase != phase) *seen = (Visits){phase};
        bool races = written ? written[byte] != shared[offset + byte] && (seen->readers | seen->writers) & ~self
                             : seen->writers && !(seen->writers & self);
        if (races) fault("missing barrier: warps race for byte %lu of shared memory", offset + byte);
        *(written ? &seen->writers : &seen->readers) |= self;
    }
}

static uint8_t *in_global_memory(uint64_t address, int size) {
    uint64_t offset = address - arena_start;
    if (offset >= arena_bytes || offset % PAGE + size > pages[offset / PAGE].usable_bytes)
        fault("out of bounds: %d bytes at %#lx", size, address);
    if (pages[offset / PAGE].device != launch->device) fault("%#lx is on another device", address);
    return (uint8_t *)address;
}

static uint8_t *in_space(const char *name, uint8_t *start, uint64_t length, uint64_t offset, int size) {
    if (offset + size > length) fault("out of bounds: byte %lu of %lu in %s memory", offset, length, name);
    return start + offset;
}

static uint8_t *locate(Warp *warp, int lane, uint64_t address, int size) {
    if (address & (size - 1)) fault("misaligned address: %d bytes at %#lx", size, address);
    uint64_t offset = address & ((1ull << SPACE_SHIFT) - 1), local = launch->local_bytes;
    switch (address >> SPACE_SHIFT) {
        case SHARED: return in_space("shared", shared, launch->shared_bytes, offset, size);
        case LOCAL: return in_space("local", warp->local + lane * local, local, offset, size);
        case PARAMETERS: return in_space("parameter", launch->parameters, launch->parameter_bytes, offset, size);
        case CONSTANTS: return in_space("constant", launch->constants, launch->constant_bytes, offset, size);
        default: return in_global_memory(address, size);
    }
}

// With a size that the compiler knows, a copy is one instruction.
static inline void copy(void *target, const void *source, int size) {
    if (size == 4) memcpy(target, source, 4);
    else if (size == 8) memcpy(target, source, 8);
    else memcpy(target, source, size);
}

void load(Warp *warp, int lane, uint64_t address, void *value, int size) {
    uint8_t *at = locate(warp, lane, address, size);
    if (address >> SPACE_SHIFT == SHARED) check_for_race(warp, at - shared, NULL, size);
    copy(value, at, size);
}

void store(Warp *warp, int lane, uint64_t address, const void *value, int size) {
    uint8_t *at = locate(warp, lane, address, size);
    if (address >> SPACE_SHIFT == SHARED) check_for_race(warp, at - shared, value, size);
    copy(at, value, size);
}

#define ADDRESS(position) address_in(instruction->space, OPERAND(position)[lane] + instruction->option)

// Operands: the address, then the values.
HANDLER(ld) {
    int size = instruction->result.bits / 8;
    EACH_LANE_OF(warp->active) {
        uint8_t bytes[40];
        load(warp, lane, ADDRESS(0), bytes, size * instruction->count);
        for (int each = 0; each < instruction->count; each++) {
            uint64_t value;
            memcpy(&value, bytes + each * size, 8);
            OPERAND(1 + each)[lane] = extend(value, instruction->result);
        }
    }
}

HANDLER(st) {
    int size = instruction->source.bits / 8;
    EACH_LANE_OF(warp->active) {
        uint8_t bytes[40];
        for (int each = 0; each < instruction->count; each++)
            memcpy(bytes + each * size, &OPERAND(1 + each)[lane], 8);
        store(warp, lane, ADDRESS(0), bytes, size * instruction->count);
    }
}

// Operands: the value that was there (`old`), the address, b and c.
#define ATOMIC(name, expression)                                                        \
    HANDLER(atom_##name) {                                                              \
        Type type = instruction->source;                                                \
        EACH_LANE_OF(warp->active) {                                                    \
            uint8_t *at = locate(warp, lane, ADDRESS(1), type.bits / 8);                \
            uint64_t old = 0, b = extend(OPERAND(2)[lane], type), c = OPERAND(3)[lane]; \
            copy(&old, at, type.bits / 8);                                              \
            old = extend(old, type);                                                    \
            bool is_less = type.kind == SIGNED ? (int64_t)old < (int64_t)b : old < b;   \
            uint64_t replacement = (expression);                                        \
            copy(at, &replacement, type.bits / 8);                                      \
            OPERAND(0)[lane] = old;                                                     \
        }                                                                               \
    }

ATOMIC(add, type.kind >= FLOAT ? from_double(to_double(old, type) + to_double(b, type), type) : old + b)
ATOMIC(min, is_less ? old : b)
ATOMIC(max, is_less ? b : old)
ATOMIC(and, old & b)
ATOMIC(or, old | b)
ATOMIC(exch, b)
ATOMIC(cas, old == b ? c : old)

// An asynchronous copy may land at any time before it is waited for. Both ends of that are tried at once:
// junk lands now, and the data at the wait. Operands: target, source, size, and the bytes really read.
HANDLER(cp_async) {
    EACH_LANE_OF(warp->active) {
        if (warp->n_copies == MOST_COPIES) fault("too many copies in flight");
        Copy *pending = &warp->copies[warp->n_copies++];
        *pending = (Copy){address_in(SHARED, OPERAND(0)[lane]), {0}, OPERAND(2)[lane], warp->n_groups};
        uint64_t source = OPERAND(1)[lane];
        uint32_t wanted = OPERAND(3)[lane];
        if (wanted && source % pending->size) fault("misaligned address: a copy from %#lx", source);
        if (wanted) memcpy(pending->bytes, in_global_memory(source, wanted), wanted);
        uint8_t junk[16];
        store(warp, lane, pending->target, memset(junk, JUNK, sizeof junk), pending->size);
    }
}

HANDLER(cp_async_commit_group) { warp->n_groups++; }

// The operand is how many of the newest groups may stay in flight.
HANDLER(cp_async_wait_group) {
    int kept = 0, first_in_flight = warp->n_groups - OPERAND(0)[0];
    for (Copy *pending = warp->copies; pending < warp->copies + warp->n_copies; pending++) {
        if (pending->group < first_in_flight) store(warp, 0, pending->target, pending->bytes, pending->size);
        else warp->copies[kept++] = *pending;
    }
    warp->n_copies = kept;
}
