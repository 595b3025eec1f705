// Matrix instructions on float16, with float32 sums.
//
// They all work on 8 x 8 tiles, one to a register. Lane l holds row l / 4, and two neighbouring columns
// from 2 * (l % 4). NVIDIA does not say how the sums round. Here each is exact and then cut towards zero.
#include <math.h>

#include "machine.h"

enum { DEPTH = 16, MOST_COLUMNS = 256 };

static const Type HALF = {FLOAT, 16}, SINGLE = {FLOAT, 32};

static uint16_t *element(uint64_t *tile, int row, int column) {
    return (uint16_t *)&tile[row * 4 + column / 2] + column % 2;
}

// Lanes 8t to 8t + 7 give the addresses of the rows of tile t. Operands: the address, then the tiles.
static void move_tiles(Warp *warp, const Instruction *instruction, bool stores, bool transposed) {
    Register addresses;
    memcpy(addresses, OPERAND(0), sizeof addresses);
    for (int line = 0; line < 8 * instruction->count; line++) {
        uint64_t address = address_in(instruction->space, addresses[line] + instruction->option);
        uint16_t values[8];
        if (!stores) load(warp, 0, address, values, sizeof values);
        for (int each = 0; each < 8; each++) {
            uint64_t *tile = OPERAND(1 + line / 8);
            uint16_t *held = transposed ? element(tile, each, line % 8) : element(tile, line % 8, each);
            if (stores) values[each] = *held;
            else *held = values[each];
        }
        if (stores) store(warp, 0, address, values, sizeof values);
    }
}

HANDLER(ldmatrix) { move_tiles(warp, instruction, false, false); }
HANDLER(ldmatrix_trans) { move_tiles(warp, instruction, false, true); }
HANDLER(stmatrix) { move_tiles(warp, instruction, true, false); }
HANDLER(stmatrix_trans) { move_tiles(warp, instruction, true, true); }

// A factor of a product, with one line for each row of the left one or each column of the right one.
typedef float Line[DEPTH];

static void from_registers(Warp *warp, const int32_t *tiles, int n_lines, Line *lines) {
    for (int line = 0; line < n_lines; line++)
        for (int k = 0; k < DEPTH; k++) {
            uint64_t *tile = warp->registers[tiles[line / 8 + k / 8 * (n_lines / 8)]];
            lines[line][k] = to_double(*element(tile, line % 8, k % 8), HALF);
        }
}

// A descriptor gives a matrix's start in shared memory, two strides, and the width of its swizzle: within
// a stretch of that many bytes, the 16-byte pieces are shuffled so that they fall in different banks.
static void from_shared(Warp *warp, uint64_t descriptor, bool transposed, int first, int n_lines, Line *lines) {
    uint32_t start = (descriptor & 0x3FFF) << 4;
    uint32_t leading = (descriptor >> 16 & 0x3FFF) << 4, stride = (descriptor >> 32 & 0x3FFF) << 4;
    uint32_t width = 256 >> (descriptor >> 62);
    if (width == 256 || descriptor >> 49 & 7) fault("a matrix with no swizzle, or a base offset, is not emulated");
    for (int piece = 0; piece < n_lines * DEPTH / 8; piece++) {
        int line = first + (transposed ? piece / DEPTH * 8 : piece / 2);
        int k = transposed ? piece % DEPTH : piece % 2 * 8;
        uint32_t offset = transposed
            ? start + 2 * line / width * leading + 2 * line % width + k / 8 * stride + k % 8 * width
            : start + line / 8 * stride + line % 8 * width + 2 * k;
        offset ^= (offset >> 7) % (width / 16) << 4;
        _Float16 values[8];
        load(warp, 0, address_in(SHARED, offset), values, sizeof values);
        for (int each = 0; each < 8; each++)
            lines[line - first + transposed * each][k + !transposed * each] = values[each];
    }
}

static uint64_t towards_zero(double sum) { return from_double(sum, SINGLE) - (fabsf(sum) > fabs(sum)); }

// 16 rows of sums, of which each four registers hold 8 columns. `addends` may be null.
static void multiply(Warp *warp, Line *left, Line *right, const int32_t *sums, const int32_t *addends, int count) {
    for (int each = 0; each < count; each++)
        EACH_LANE {
            int row = lane / 4 + each / 2 % 2 * 8, column = each / 4 * 8 + lane % 4 * 2 + each % 2;
            double sum = addends ? to_double(warp->registers[addends[each]][lane], SINGLE) : 0;
            for (int k = 0; k < DEPTH; k++) sum += left[row][k] * right[column][k];  // exact in float32
            warp->registers[sums[each]][lane] = towards_zero(sum);
        }
}

// Operands: four sums, four tiles on the left, two on the right, and four addends.
HANDLER(mma_m16n8k16_row_col) {
    Line left[16], right[8];
    from_registers(warp, instruction->operands + 4, 16, left);
    from_registers(warp, instruction->operands + 8, 8, right);
    multiply(warp, left, right, instruction->operands, instruction->operands + 10, 4);
}

// Four warps share one product, 16 rows each. Operands: whether to add to the sums; the right factor's
// descriptor and whether it is transposed; the sums; then the same two for the left factor, or its four tiles.
static void multiply_by_shared(Warp *warp, const Instruction *instruction, Line *left) {
    Line right[MOST_COLUMNS];
    from_shared(warp, OPERAND(1)[0], OPERAND(2)[0], 0, 2 * instruction->count, right);
    const int32_t *sums = instruction->operands + 3;
    multiply(warp, left, right, sums, OPERAND(0)[0] & 1 ? sums : NULL, instruction->count);
}

HANDLER(wgmma_from_registers) {
    Line left[16];
    from_registers(warp, instruction->operands + 3 + instruction->count, 16, left);
    multiply_by_shared(warp, instruction, left);
}

HANDLER(wgmma_from_shared) {
    Line left[16];
    int after = 3 + instruction->count;
    from_shared(warp, OPERAND(after)[0], OPERAND(after + 1)[0], warp->number % 4 * 16, 16, left);
    multiply_by_shared(warp, instruction, left);
}
