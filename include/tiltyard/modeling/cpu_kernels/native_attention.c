// Attention in 32-bit floats, for candidates that share a prompt. torch has no fast form of it.

#include <omp.h>

#include "native.h"

enum { MOST_VECTORS = 3, KEY_BLOCK = 64, PROMPT = -1 };

typedef struct {
    const float *query;  // [tokens][heads][size], by the two steps below
    const float *cache;  // [2][kv_heads][capacity][size], with 8 spare slots after the last one in use
    const int64_t *owners;
    float *out;
    long token_step, head_step, tokens, heads, kv_heads, size, capacity, filled;
    float scale;
} Attention;

// Each lane is a query, so the softmax needs no sum across lanes. Heads that share keys lie side by side.
typedef struct {
    long kv_head, first, lanes;
} Panel;

// sums[r][v] = sums[r][v] * kept[v] + left[r][k] * right[k][v] over k. With constant sizes, the sums stay in registers.
// It fetches as much from `next` as it reads from `left`, so that memory is never idle while decoding.
INLINE void multiply(int rows, int vectors, long depth, const float *left, long row_step, long depth_step,
                     const Vector *right, const Vector *kept, const float *next, Vector *sums) {
    Vector held[8 * MOST_VECTORS];
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; i++) held[i] = kept ? sums[i] * kept[i % vectors] : all(0);
    for (long k = 0; k < depth; k++) {
        __builtin_prefetch(next + k * rows, 0, 2);
#pragma GCC unroll 24
        for (int i = 0; i < rows * vectors; i++)
            held[i] += left[i / vectors * row_step + k * depth_step] * right[k * vectors + i % vectors];
    }
#pragma GCC unroll 24
    for (int i = 0; i < rows * vectors; i++) sums[i] = held[i];
}

// A panel against one piece of its keys. `result` gets `size` rows of weighted values, then the highest scores, and
// then the sums of the weights.
INLINE void attend_piece(int vectors, const Attention *a, Panel panel, long piece, long pieces, Vector *result) {
    const int rows = WIDTH == 16 || vectors == 1 ? 8 : 4;  // as the registers allow
    long group = a->heads / a->kv_heads, size = a->size, width = vectors * WIDTH;
    const float *keys = a->cache + panel.kv_head * a->capacity * size, *values = keys + a->kv_heads * a->capacity * size;
    Vector queries[size * vectors], scores[KEY_BLOCK * MOST_VECTORS], slots[MOST_VECTORS] = {0}, owners[MOST_VECTORS] = {0};
    Vector *highest = result + size * vectors, *total = highest + vectors;
    memset(queries, 0, sizeof queries), memset(result, 0, sizeof queries);
    for (long lane = 0; lane < panel.lanes; lane++) {
        long token = (panel.first + lane) / group, head = panel.kv_head * group + (panel.first + lane) % group;
        const float *query = a->query + token * a->token_step + head * a->head_step;
        for (long d = 0; d < size; d++) ((float *)queries)[d * width + lane] = query[d];
        ((float *)slots)[lane] = a->filled + token;
        ((float *)owners)[lane] = a->owners[a->filled + token];
    }
    for (long i = 0; i < size * vectors; i++) queries[i] *= a->scale * (float)M_LOG2E;
    for (int v = 0; v < vectors; v++) highest[v] = all(-INFINITY), total[v] = all(0);
    long earliest = a->filled + panel.first / group, seen = a->filled + (panel.first + panel.lanes - 1) / group + 1;

    for (long block = seen * piece / pieces, end = seen * (piece + 1) / pieces; block < end; block += KEY_BLOCK) {
        long count = MIN(KEY_BLOCK, end - block);
        const float *own_keys = keys + block * size, *own_values = values + block * size;
        for (long j = 0; j < count; j += rows)
            multiply(rows, vectors, size, own_keys + j * size, size, 1, queries, NULL, own_values + j * size,
                     scores + j * vectors);
        Vector most[MOST_VECTORS], kept[MOST_VECTORS], added[MOST_VECTORS] = {0};
        for (int v = 0; v < vectors; v++) most[v] = highest[v];
        for (long j = 0; j < count; j++) {
            // A query sees the slots up to its own that belong to the prompt or to its candidate.
            long slot = block + j, owner = a->owners[slot];
            for (int v = 0; v < vectors; v++) {
                Vector *score = scores + j * vectors + v;
                if (slot > earliest) *score = where(all(slot) > slots[v], all(-INFINITY), *score);
                if (owner != PROMPT) *score = where(all(owner) != owners[v], all(-INFINITY), *score);
                most[v] = larger(most[v], *score);
            }
        }
        for (long j = 0; j < count; j++)
            for (int v = 0; v < vectors; v++) added[v] += scores[j * vectors + v] = exp2_of(scores[j * vectors + v] - most[v]);
        // What earlier blocks gave shrinks by as much as the highest score has grown.
        for (int v = 0; v < vectors; v++) {
            kept[v] = exp2_of(highest[v] - most[v]);
            highest[v] = most[v], total[v] = total[v] * kept[v] + added[v];
        }
        for (long d = 0; d < size; d += rows)
            multiply(rows, vectors, count, own_values + d, 1, size, scores, kept,
                     own_keys + KEY_BLOCK * size + d * KEY_BLOCK, result + d * vectors);
    }
}

// Writes a panel's outputs, from its pieces' results.
static void combine(int vectors, const Attention *a, Panel panel, long pieces, Vector *results) {
    long group = a->heads / a->kv_heads, size = a->size, step = (size + 2) * vectors;
    for (Vector *own = results; own < results + vectors; own++) {
        Vector highest = all(-INFINITY), total = all(0), shares[pieces];
        for (long p = 0; p < pieces; p++) highest = larger(highest, own[p * step + size * vectors]);
        for (long p = 0; p < pieces; p++) {
            shares[p] = exp2_of(own[p * step + size * vectors] - highest);
            total += shares[p] * own[p * step + (size + 1) * vectors];
        }
        for (long p = 0; p < pieces; p++) shares[p] /= total;
        for (long d = 0; d < size; d++) {
            own[d * vectors] *= shares[0];
            for (long p = 1; p < pieces; p++) own[d * vectors] += own[p * step + d * vectors] * shares[p];
        }
    }
    for (long lane = 0; lane < panel.lanes; lane++) {
        long token = (panel.first + lane) / group, head = panel.kv_head * group + (panel.first + lane) % group;
        float *out = a->out + (token * a->heads + head) * size;
        for (long d = 0; d < size; d++) out[d] = ((float *)results)[d * vectors * WIDTH + lane];
    }
}

// The last panels of a head see the most keys, so they come first and the threads end together.
static Panel panel_at(long number, long panels, long width, long queries) {
    long first = (panels - 1 - number % panels) * width;
    return (Panel){number / panels, first, MIN(width, queries - first)};
}

// The new tokens' keys and values are in the cache already, from slot `filled`. `size` is a multiple of 8.
void attend(const float *query, long token_step, long head_step, long tokens, long heads, long size, float scale,
            const float *cache, long kv_heads, long capacity, const int64_t *owners, long filled, float *out) {
    Attention a = {query, cache, owners, out, token_step, head_step, tokens, heads, kv_heads, size, capacity, filled, scale};
    long queries = heads / kv_heads * tokens, vectors = MIN(MOST_VECTORS, (queries + WIDTH - 1) / WIDTH);
    long width = vectors * WIDTH, panels = (queries + width - 1) / width, step = (size + 2) * vectors;
    // While decoding there are too few panels to share evenly among the threads, so their keys are split too.
    long threads = omp_get_max_threads(), pieces = kv_heads * panels < 8 * threads ? threads : 1;
    long tasks = kv_heads * panels * pieces;
    Vector *results = aligned_alloc(sizeof *results, (pieces > 1 ? tasks : threads) * step * sizeof *results);
#pragma omp parallel for schedule(dynamic)
    for (long task = 0; task < tasks; task++) {
        Panel panel = panel_at(task / pieces, panels, width, queries);
        Vector *result = results + (pieces > 1 ? task : omp_get_thread_num()) * step;
#define ATTEND(n) if (vectors == n) attend_piece(n, &a, panel, task % pieces, pieces, result)
        ATTEND(3); ATTEND(2); ATTEND(1);
        if (pieces == 1) combine(vectors, &a, panel, 1, result);
    }
    for (long task = 0; pieces > 1 && task < tasks; task += pieces)
        combine(vectors, &a, panel_at(task / pieces, panels, width, queries), pieces, results + task * step);
    free(results);
}
