// The instructions by which the lanes of a warp read each other's registers.
#include "machine.h"

static const Type WORD = {UNSIGNED, 32};

// Operands: the result, whether it came from another lane, the value, b, and c. The lanes are cut into
// segments: c holds the mask of a segment's number in its second byte, and its last lane in the first.
#define SHUFFLE(name, source_lane, in_range)                                     \
    HANDLER(shfl_##name) {                                                       \
        Register values, found;                                                  \
        EACH_LANE {                                                              \
            int b = OPERAND(3)[lane] & 31, segment = OPERAND(4)[lane] >> 8 & 31; \
            int edge = (lane & segment) | (OPERAND(4)[lane] & 31 & ~segment);    \
            int source = (source_lane);                                          \
            found[lane] = (in_range);                                            \
            values[lane] = OPERAND(2)[found[lane] ? source : lane];              \
        }                                                                        \
        put(warp, OPERAND(0), values, WORD);                                     \
        put(warp, OPERAND(1), found, WORD);                                      \
    }

SHUFFLE(up, lane - b, source >= edge)
SHUFFLE(down, lane + b, source <= edge)
SHUFFLE(bfly, lane ^ b, source <= edge)
SHUFFLE(idx, (lane & segment) | (b & ~segment), source <= edge)

// Each lane folds the `value` of its members into `total`. Operands: the result, the value and the members.
#define FOLD(name, start, expression)                                                                \
    HANDLER(name) {                                                                                  \
        Register totals;                                                                             \
        for (int asker = 0; asker < LANES; asker++) {                                                \
            int64_t total = (start);                                                                 \
            if (asker && OPERAND(2)[asker] == OPERAND(2)[asker - 1]) total = totals[asker - 1];      \
            else EACH_LANE_OF(OPERAND(2)[asker] & warp->active) {                                    \
                int64_t value = extend(OPERAND(1)[lane], instruction->source);                       \
                total = (expression);                                                                \
            }                                                                                        \
            totals[asker] = total;                                                                   \
        }                                                                                            \
        put(warp, OPERAND(0), totals, WORD);                                                         \
    }

FOLD(vote_ballot, 0, total | (value & 1) << lane)
FOLD(vote_any, 0, total | value)
FOLD(vote_all, 1, total & value)
FOLD(redux_add, 0, total + value)
FOLD(redux_min, INT64_MAX, value < total ? value : total)
FOLD(redux_max, INT64_MIN, value > total ? value : total)
FOLD(redux_and, -1, total & value)
FOLD(redux_or, 0, total | value)

HANDLER(activemask) { EACH_LANE_OF(warp->active) OPERAND(0)[lane] = warp->active; }
