// Runs a launch: one block after another, and in a block one warp at a time, each as far as the next barrier.
//
// Lanes that take different branches run in turn. Those furthest behind go first, so they catch up and rejoin.
#include <fenv.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

// The first registers, in the order of SPECIAL_REGISTERS in assembler.py. The first four have x, y and z.
enum { THREAD = 0, BLOCK = 3, BLOCK_SIZE = 6, GRID_SIZE = 9, LANE = 12, N_SPECIAL };

const Launch *launch;
char fault_message[200];

static Warp warps[MOST_WARPS];
static Warp *running;
static uint64_t block_number;
static jmp_buf on_fault;

void fault(const char *format, ...) {
    va_list details;
    va_start(details, format);
    int length = vsnprintf(fault_message, sizeof fault_message / 2, format, details);
    va_end(details);
    sprintf(fault_message + length, " (block %lu, warp %d)", block_number, running->number);
    longjmp(on_fault, 1);
}

// Takes lanes out of the running group. They go on from `pc` when their turn comes.
static void set_aside(Warp *warp, Mask lanes, int pc) {
    EACH_LANE_OF(lanes) warp->resume_at[lane] = pc;
    warp->together &= ~lanes;
    warp->yield_at = 0;
}

HANDLER(bra) {
    if (warp->active == warp->together) warp->pc = instruction->option;
    else set_aside(warp, warp->active, instruction->option);
}

HANDLER(exit) {
    warp->alive &= ~warp->active;
    warp->parked = 0;  // they may have been waiting for these
    set_aside(warp, warp->active, 0);
}

HANDLER(barrier) {
    warp->at_barrier |= warp->active;
    set_aside(warp, warp->active, warp->pc);
}

HANDLER(trap) { fault("the kernel trapped"); }

HANDLER(nothing) {}

static Mask lanes_at(const Warp *warp, Mask among, int pc) {
    Mask found = 0;
    EACH_LANE found |= (Mask)(warp->resume_at[lane] == pc) << lane;
    return found & among;
}

static int lowest_pc(const Warp *warp, Mask among) {
    int lowest = INT_MAX;
    EACH_LANE_OF(among) if (warp->resume_at[lane] < lowest) lowest = warp->resume_at[lane];
    return lowest;
}

// Whether every lane that takes part in a warp-wide instruction is here. If not, these lanes wait.
static bool gather(Warp *warp, const Instruction *instruction) {
    Mask members = warp->registers[instruction->members][__builtin_ctz(warp->together)] & warp->alive;
    Mask waiting = warp->parked ? lanes_at(warp, warp->parked, warp->pc) : 0;
    if (members & ~(warp->together | waiting)) {
        warp->parked |= warp->together;
        set_aside(warp, warp->together, warp->pc);
        return false;
    }
    warp->together |= waiting;
    warp->parked &= ~waiting;
    return true;
}

static Mask guarded(const Warp *warp, const Instruction *instruction) {
    if (instruction->guard < 0) return warp->together;
    Mask set = 0;
    EACH_LANE set |= (Mask)(warp->registers[instruction->guard][lane] & 1) << lane;
    return warp->together & (instruction->guard_value ? set : ~set);
}

static void step(Warp *warp) {
    static const int MODES[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    const Instruction *instruction = &launch->instructions[warp->pc];
    if (instruction->members >= 0 && !gather(warp, instruction)) return;
    warp->pc++;
    if (!(warp->active = guarded(warp, instruction))) return;
    if (instruction->rounding) fesetround(MODES[instruction->rounding]);
    instruction->run(warp, instruction);
    if (instruction->rounding) fesetround(FE_TONEAREST);
}

static void run_to_barrier(Warp *warp) {
    running = warp;
    for (Mask ready; (ready = warp->alive & ~warp->at_barrier & ~warp->parked);) {
        warp->pc = lowest_pc(warp, ready);
        warp->together = lanes_at(warp, ready, warp->pc);
        warp->yield_at = lowest_pc(warp, ready & ~warp->together);
        while (warp->pc < warp->yield_at) step(warp);
        set_aside(warp, warp->together, warp->pc);
    }
    if (warp->parked) fault("deadlock: some lanes wait for others that never come");
    warp->at_barrier = 0;
}

// Splits a running number into x, y and z, for one lane.
static void set_position(Register *xyz, int lane, uint64_t number, const uint32_t *sizes) {
    for (int axis = 0; axis < 3; number /= sizes[axis++]) xyz[axis][lane] = number % sizes[axis];
}

static void start_launch(Warp *warp, int number) {
    warp->number = number;
    warp->registers = realloc(warp->registers, launch->n_registers * sizeof(Register));
    warp->local = realloc(warp->local, launch->local_bytes * LANES + 1);
    Register *registers = warp->registers;
    EACH_LANE {
        set_position(registers + THREAD, lane, number * LANES + lane, launch->block);
        registers[LANE][lane] = lane;
        for (int axis = 0; axis < 3; axis++) {
            registers[BLOCK_SIZE + axis][lane] = launch->block[axis];
            registers[GRID_SIZE + axis][lane] = launch->grid[axis];
        }
    }
    for (int each = 0; each < launch->n_literals; each++)
        EACH_LANE registers[N_SPECIAL + each][lane] = launch->literals[each];
}

static void start_block(Warp *warp, int n_threads) {
    int n_lanes = n_threads - warp->number * LANES;
    warp->alive = n_lanes >= LANES ? ~0u : (1u << n_lanes) - 1;
    warp->at_barrier = warp->parked = warp->n_copies = warp->n_groups = 0;
    memset(warp->resume_at, 0, sizeof warp->resume_at);
    EACH_LANE set_position(warp->registers + BLOCK, lane, block_number, launch->grid);
}

static void run_block(int n_warps, int n_threads) {
    clear_shared_memory();
    for (int number = 0; number < n_warps; number++) start_block(&warps[number], n_threads);
    for (bool unfinished = true; unfinished;) {
        pass_barrier();
        unfinished = false;
        for (int turn = 0; turn < n_warps; turn++) {
            Warp *warp = &warps[launch->backwards ? n_warps - 1 - turn : turn];
            run_to_barrier(warp);
            unfinished |= warp->alive != 0;
        }
    }
}

// Returns -1, or after a fault the number of the instruction that made it.
int run_launch(const Launch *wanted) {
    launch = wanted;
    if (setjmp(on_fault)) return running->pc - 1;
    int n_threads = launch->block[0] * launch->block[1] * launch->block[2];
    int n_warps = (n_threads + LANES - 1) / LANES;
    uint64_t n_blocks = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    for (int number = 0; number < n_warps; number++) start_launch(&warps[number], number);
    for (uint64_t turn = 0; turn < n_blocks; turn++) {
        block_number = launch->backwards ? n_blocks - 1 - turn : turn;
        run_block(n_warps, n_threads);
    }
    return -1;
}
