// A linear layer for x86 with AVX2, whose newer processors multiply 16-bit integers up to twice as fast as floats.

#include "native.h"

enum { LANES = 8, VECTORS = 2, PANEL = VECTORS * LANES, ROWS = 4, ROW_BLOCK = 64 };

// Returns what 1 stands for. An input that is not finite makes that so too, and so shows in the output.
static float round_row(const float *restrict x, long size, float largest_norm, int16_t *restrict whole) {
    float most = 1e-30f, squares = 0;
#pragma omp simd reduction(max : most) reduction(+ : squares)
    for (long i = 0; i < size; i++) most = fabsf(x[i]) > most ? fabsf(x[i]) : most, squares += x[i] * x[i];
    float to_fit = most / INT16_MAX, to_add_up = sqrtf(squares) / largest_norm;
    float step = to_fit > to_add_up ? to_fit : to_add_up;
    for (long i = 0; i < size; i += LANES) {
        __m256i rounded = _mm256_cvtps_epi32(_mm256_loadu_ps(x + i) * (1 / step));
        __m128i packed = _mm_packs_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1));
        _mm_storeu_si128((__m128i *)(whole + i), packed);
    }
    return step;
}

// Up to ROWS rows against one panel. With constant sizes, the sums stay in registers.
INLINE void multiply(int count, int weight_bytes, const char *panel, const char *next, const int16_t *whole,
                     const float *steps, long inputs, const float *scales, const float *biases, long width, float *out,
                     long outputs) {
    __m256i sums[ROWS][VECTORS] = {0};
    for (long block = 0; block < inputs; block += LANES) {
        for (int line = 0; line < weight_bytes; line++)
            __builtin_prefetch(next + block * PANEL * weight_bytes / 2 + 64 * line, 0, 2);
#pragma GCC unroll 4
        for (long k = block; k < block + LANES; k += 2) {
            const char *pairs = panel + k * PANEL * weight_bytes;
            __m256i weights[VECTORS], product;
#pragma GCC unroll 2
            for (int v = 0; v < VECTORS; v++)
                weights[v] = weight_bytes == 1 ? _mm256_cvtepi8_epi16(_mm_loadu_si128((__m128i *)pairs + v))
                                               : _mm256_loadu_si256((__m256i *)pairs + v);
#pragma GCC unroll 4
            for (int r = 0; r < count; r++) {
                __m256i pair = _mm256_broadcastd_epi32(_mm_loadu_si32(whole + r * inputs + k));
                // As assembly, so that the compiler keeps to this order and the sums need no spare registers.
#pragma GCC unroll 2
                for (int v = 0; v < VECTORS; v++)
                    __asm__("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0"
                            : "+x"(sums[r][v]), "=&x"(product) : "x"(weights[v]), "x"(pair));
            }
        }
    }
#pragma GCC unroll 4
    for (int r = 0; r < count; r++) {
        __m256 results[VECTORS];
#pragma GCC unroll 2
        for (int v = 0; v < VECTORS; v++)
            results[v] = _mm256_cvtepi32_ps(sums[r][v]) * steps[r] * _mm256_loadu_ps(scales + v * LANES) +
                         _mm256_loadu_ps(biases + v * LANES);
        if (width == PANEL) memcpy(out + r * outputs, results, sizeof results);
        else memcpy(out + r * outputs, results, width * sizeof(float));
    }
}

// The weights are panels of PANEL outputs, each as [inputs / 2][PANEL][2]. `inputs` is a multiple of LANES.
void int16_linear(const Linear *matrix, long rows, const float *in, float *out) {
    const char *weights = matrix->weights;
    const float *scales = matrix->scales, *biases = matrix->biases;
    long inputs = matrix->inputs, outputs = matrix->outputs, weight_bytes = matrix->weight_bytes;
    long panels = (outputs + PANEL - 1) / PANEL, panel_bytes = inputs * PANEL * weight_bytes;
    int16_t *whole = malloc(rows * inputs * sizeof *whole);
    float *steps = malloc(rows * sizeof *steps);
#pragma omp parallel
    {
#pragma omp for
        for (long row = 0; row < rows; row++)
            steps[row] = round_row(in + row * inputs, inputs, matrix->largest_norm, whole + row * inputs);
#pragma omp for collapse(2) schedule(guided) nowait
        for (long block = 0; block < rows; block += ROW_BLOCK)
            for (long panel = 0; panel < panels; panel++)
                for (long row = block; row < MIN(rows, block + ROW_BLOCK); row += ROWS) {
                    const char *own = weights + panel * panel_bytes;
                    // Each four rows fetch half of the next panel, so that memory is never idle while decoding.
                    const char *next = own + panel_bytes + (row & ROWS) / ROWS * (panel_bytes / 2);
                    long count = MIN(ROWS, rows - row), first = panel * PANEL;
#define MULTIPLY(n, bytes)                                                                                  \
    if (count == n && weight_bytes == bytes)                                                                \
    multiply(n, bytes, own, next, whole + row * inputs, steps + row, inputs, scales + first, biases + first, \
             MIN(PANEL, outputs - first), out + row * outputs + first, outputs)
                    MULTIPLY(4, 1); MULTIPLY(3, 1); MULTIPLY(2, 1); MULTIPLY(1, 1);
                    MULTIPLY(4, 2); MULTIPLY(3, 2); MULTIPLY(2, 2); MULTIPLY(1, 2);
                }
    }
    free(whole), free(steps);
}
