// Kernels for x86 with AVX2, in 32-bit floats: a linear layer that reads 8-bit weights as they are stored, and RMS
// normalization. torch has no fast form of them.

#include "native.h"

enum { LANES = 8, VECTORS = 3, PANEL = VECTORS * LANES, ROW_BLOCK = 48 };

// Up to four rows against one panel. With constant sizes, the at most twelve sums stay in registers.
INLINE void multiply(int rows, long inputs, const float *in, const int8_t *bytes, const int8_t *next, __m256 *sums) {
    __m256 held[4 * VECTORS] = {0}, weights[VECTORS];
    for (long k = 0; k < inputs; k++) {
        __builtin_prefetch(next + k * PANEL / 2, 0, 2);
        for (int v = 0; v < VECTORS; v++)
            weights[v] = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((__m128i *)(bytes + k * PANEL + v * LANES))));
        for (int r = 0; r < rows; r++) {
            __m256 factor = _mm256_broadcast_ss(in + r * inputs + k);
            for (int v = 0; v < VECTORS; v++) held[r * VECTORS + v] += factor * weights[v];
        }
    }
    for (int i = 0; i < rows * VECTORS; i++) sums[i] = held[i];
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
                __m256 sums[4 * VECTORS];
#define MULTIPLY_ROWS(n) if (count == n) multiply(n, inputs, in + row * inputs, bytes, next, sums)
                MULTIPLY_ROWS(4); MULTIPLY_ROWS(3); MULTIPLY_ROWS(2); MULTIPLY_ROWS(1);
                for (long r = 0; r < count; r++) {
                    const float *sum = (float *)(sums + VECTORS * r);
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
