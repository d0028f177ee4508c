// Kernels for x86 with AVX2, all in 32-bit floats: a linear layer that reads 8-bit weights as they are stored, attention
// for candidates that share a prompt, and RMS normalization. torch has no fast form of them.

#include <omp.h>

#include "native.h"

enum { LANES = 8, PANEL = 3 * LANES, ROW_BLOCK = 48, KEY_BLOCK = 64, PROMPT = -1 };

// sums[r][v] += left[r][k] * right[k][v] over k. With constant sizes, the at most twelve sums stay in registers.
INLINE void multiply(int rows, int vectors, long depth, const float *left, long row_step, long depth_step,
                     const float *floats, const int8_t *bytes, const int8_t *next, int is_bytes, __m256 *sums) {
    __m256 held[12], right[3];
    for (int i = 0; i < rows * vectors; i++) held[i] = sums[i];
    for (long k = 0; k < depth; k++) {
        if (is_bytes) __builtin_prefetch(next + k * PANEL / 2, 0, 2);
        for (int v = 0; v < vectors; v++) {
            long at = (k * vectors + v) * LANES;
            right[v] = is_bytes ? _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((__m128i *)(bytes + at))))
                                : _mm256_loadu_ps(floats + at);
        }
        for (int r = 0; r < rows; r++) {
            __m256 factor = _mm256_broadcast_ss(left + r * row_step + k * depth_step);
            for (int v = 0; v < vectors; v++) held[r * vectors + v] += factor * right[v];
        }
    }
    for (int i = 0; i < rows * vectors; i++) sums[i] = held[i];
}

// The weights are panels of PANEL outputs, each as [inputs][PANEL].
void int8_linear(const Linear *matrix, long rows, const float *in, float *out) {
    const int8_t *weights = matrix->weights;
    const float *scales = matrix->scales, *biases = matrix->biases;
    long inputs = matrix->inputs, outputs = matrix->outputs;
    long panels = (outputs + PANEL - 1) / PANEL, panel_bytes = inputs * PANEL;
#pragma omp parallel for collapse(2) schedule(guided)
    for (long block = 0; block < rows; block += ROW_BLOCK)
        for (long panel = 0; panel < panels; panel++)
            for (long row = block; row < MIN(rows, block + ROW_BLOCK); row += 4) {
                const int8_t *bytes = weights + panel * panel_bytes;
                // Each four rows fetch half of the next panel, so that memory is never idle while decoding.
                const int8_t *next = bytes + panel_bytes + (row & 4) / 4 * (panel_bytes / 2);
                long count = MIN(4, rows - row), first = panel * PANEL;
                __m256 sums[12] = {0};
#define MULTIPLY_ROWS(n) if (count == n) multiply(n, 3, inputs, in + row * inputs, inputs, 1, NULL, bytes, next, 1, sums)
                MULTIPLY_ROWS(4); MULTIPLY_ROWS(3); MULTIPLY_ROWS(2); MULTIPLY_ROWS(1);
                for (long r = 0; r < count; r++) {
                    const float *sum = (float *)(sums + 3 * r);
                    float *restrict target = out + (row + r) * outputs + first;
                    for (long i = 0; i < MIN(PANEL, outputs - first); i++)
                        target[i] = sum[i] * scales[first + i] + biases[first + i];
                }
            }
}

// `out` may be `in`.
void rms_norm(const Norm *norm, long rows, const float *in, float *out) {
    const float *weight = norm->weight;
    long size = norm->size;
#pragma omp parallel for if (rows > ROW_BLOCK)
    for (long row = 0; row < rows; row++) {
        const float *x = in + row * size;
        float squares = 0;
#pragma omp simd reduction(+ : squares)
        for (long i = 0; i < size; i++) squares += x[i] * x[i];
        float factor = 1 / sqrtf(squares / size + norm->epsilon);
#pragma omp simd
        for (long i = 0; i < size; i++) out[row * size + i] = weight[i] * (x[i] * factor);
    }
}

typedef struct {
    const float *query;  // [tokens][heads][size], by the two steps below
    const float *cache;  // [2][kv_heads][capacity][size], with LANES spare slots after the last one in use
    const int64_t *owners;
    long token_step, head_step, tokens, heads, kv_heads, size, capacity, filled;
    float scale;
} Attention;

// Up to PANEL queries against one piece of their keys. Each lane is a query, so the softmax needs no sum across lanes,
// and heads that share keys lie side by side. `result` gets `size` rows of weighted values, the highest scores and the
// sums of the weights.
INLINE void attend_piece(int rows, int vectors, const Attention *a, long kv_head, long first, long piece, long pieces,
                         __m256 *scores, __m256 *result) {
    long group = a->heads / a->kv_heads, size = a->size, width = vectors * LANES;
    long lanes = MIN(width, group * a->tokens - first);
    const float *keys = a->cache + kv_head * a->capacity * size, *values = keys + a->kv_heads * a->capacity * size;
    __m256 queries[size * vectors], slots[3], owners[3], highest[3], total[3] = {0};
    for (long lane = 0; lane < width; lane++) {
        long index = first + MIN(lane, lanes - 1), token = index / group;
        const float *query = a->query + token * a->token_step + (kv_head * group + index % group) * a->head_step;
        for (long d = 0; d < size; d++) ((float *)queries)[d * width + lane] = query[d] * a->scale * (float)M_LOG2E;
        ((float *)slots)[lane] = a->filled + token;
        ((float *)owners)[lane] = a->owners[a->filled + token];
        ((float *)highest)[lane] = -INFINITY;
    }
    long earliest = a->filled + first / group, seen = a->filled + (first + lanes - 1) / group + 1;
    long start = seen * piece / pieces, end = seen * (piece + 1) / pieces;

    for (long j = start; j < end; j += rows) {
        for (int i = 0; i < rows * vectors; i++) scores[j * vectors + i] = _mm256_setzero_ps();
        multiply(rows, vectors, size, keys + j * size, size, 1, (float *)queries, NULL, NULL, 0, scores + j * vectors);
    }
    // A query sees the slots up to its own that belong to the prompt or to its candidate.
    for (long j = start; j < end; j++)
        for (int v = 0; v < vectors; v++) {
            __m256 *score = scores + j * vectors + v;
            if (j > earliest || a->owners[j] != PROMPT) {
                __m256 hidden = _mm256_cmp_ps(_mm256_set1_ps(j), slots[v], _CMP_GT_OQ);
                if (a->owners[j] != PROMPT)
                    hidden = _mm256_or_ps(hidden, _mm256_cmp_ps(_mm256_set1_ps(a->owners[j]), owners[v], _CMP_NEQ_OQ));
                *score = _mm256_blendv_ps(*score, _mm256_set1_ps(-INFINITY), hidden);
            }
            highest[v] = _mm256_max_ps(highest[v], *score);
        }
    memset(result, 0, sizeof queries);
    for (long block = start; block < end; block += KEY_BLOCK) {
        long count = MIN(KEY_BLOCK, end - block);
        __m256 *weights = scores + block * vectors;
        for (long j = 0; j < count; j++) {
            for (long d = 0; d < size; d += 16) __builtin_prefetch(values + (block + j) * size + d);
            for (int v = 0; v < vectors; v++)
                total[v] += weights[j * vectors + v] = exp2_of(weights[j * vectors + v] - highest[v]);
        }
        for (long d = 0; d < size; d += rows)
            multiply(rows, vectors, count, values + block * size + d, 1, size, (float *)weights, NULL, NULL, 0,
                     result + d * vectors);
    }
    for (int v = 0; v < vectors; v++) result[size * vectors + v] = highest[v], result[(size + 1) * vectors + v] = total[v];
}

// One query's output, from its lane of each piece's result.
static void combine(const float *lane, long pieces, long size, long width, float *out) {
    long step = (size + 2) * width;
    float highest = -INFINITY, total = 0, shares[pieces];
    for (long p = 0; p < pieces; p++) highest = fmaxf(highest, lane[p * step + size * width]);
    for (long p = 0; p < pieces; p++) {
        shares[p] = exp2f(lane[p * step + size * width] - highest);
        total += shares[p] * lane[p * step + (size + 1) * width];
    }
    memset(out, 0, size * sizeof *out);
    for (long p = 0; p < pieces; p++)
        for (long d = 0; d < size; d++) out[d] += lane[p * step + d * width] * (shares[p] / total);
}

// The new tokens' keys and values are in the cache already, from slot `filled`. `size` is a multiple of LANES.
void attend(const float *query, long token_step, long head_step, long tokens, long heads, long size, float scale,
            const float *cache, long kv_heads, long capacity, const int64_t *owners, long filled, float *out) {
    Attention a = {query, cache, owners, token_step, head_step, tokens, heads, kv_heads, size, capacity, filled, scale};
    long group = heads / kv_heads, queries = group * tokens, width = queries > LANES ? PANEL : LANES;
    long panels = (queries + width - 1) / width, result_size = (size + 2) * width;
    // While decoding there are too few panels to share evenly among the threads, so their keys are split too.
    long threads = omp_get_max_threads(), is_few = kv_heads * panels < 8 * threads, pieces = is_few ? threads : 1;
    float *results = aligned_alloc(sizeof(__m256), kv_heads * panels * pieces * result_size * sizeof(float));
#pragma omp parallel
    {
        __m256 *scores = aligned_alloc(sizeof *scores, (filled + tokens + LANES) * width * sizeof(float));
#pragma omp for schedule(dynamic) nowait
        for (long task = 0; task < kv_heads * panels * pieces; task++) {
            long kv_head = task / pieces / panels, first = task / pieces % panels * width;
            __m256 *result = (__m256 *)(results + task * result_size);
            if (width == PANEL) attend_piece(4, 3, &a, kv_head, first, task % pieces, pieces, scores, result);
            else attend_piece(8, 1, &a, kv_head, first, task % pieces, pieces, scores, result);
        }
        free(scores);
    }
#pragma omp parallel for collapse(2) if (!is_few)
    for (long kv_head = 0; kv_head < kv_heads; kv_head++)
        for (long i = 0; i < queries; i++)
            combine(results + (kv_head * panels + i / width) * pieces * result_size + i % width, pieces, size, width,
                    out + (i / group * heads + kv_head * group + i % group) * size);
    free(results);
}
