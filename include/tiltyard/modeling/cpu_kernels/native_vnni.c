// A linear layer for x86 with AVX-512 and VNNI, which multiplies 8-bit integers four times as fast as floats.
// Activations rounded to 8 bits harm a model, so each is rounded to 16 and multiplied as a high and a low byte.

#include "native.h"

#define VNNI __attribute__((target("avx512f,avx512bw,avx512vl,avx512vnni")))

enum { LANES = 16, VECTORS = 3, PANEL = VECTORS * LANES, ROWS = 4, ROW_BLOCK = 64, LARGEST = 127 * 256 };

int has_vnni(void) { return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl"); }

typedef struct {
    float step;         // what 1 in the low byte stands for
    int32_t offset[2];  // what the weights' being stored plus 128 adds to a sum, for the high and the low bytes
} Row;

VNNI static Row split(const float *restrict x, long size, int8_t *restrict high, int8_t *restrict low) {
    float most = 1e-30f, poison = 0;
#pragma omp simd reduction(max : most) reduction(+ : poison)
    for (long i = 0; i < size; i++) most = fabsf(x[i]) > most ? fabsf(x[i]) : most, poison += x[i] * 0;
    __m512 factor = _mm512_set1_ps(LARGEST / most);
    __m512i highs = _mm512_setzero_si512(), lows = highs;
    for (long i = 0; i < size; i += LANES) {
        __m512i whole = _mm512_cvtps_epi32(_mm512_loadu_ps(x + i) * factor);
        __m512i upper = _mm512_srai_epi32(_mm512_add_epi32(whole, _mm512_set1_epi32(128)), 8);
        __m512i lower = _mm512_sub_epi32(whole, _mm512_slli_epi32(upper, 8));
        _mm_storeu_si128((__m128i *)(high + i), _mm512_cvtepi32_epi8(upper));
        _mm_storeu_si128((__m128i *)(low + i), _mm512_cvtepi32_epi8(lower));
        highs = _mm512_add_epi32(highs, upper), lows = _mm512_add_epi32(lows, lower);
    }
    // An input that is not finite must show in the output, as it would with floats.
    return (Row){most / LARGEST + poison, {128 * _mm512_reduce_add_epi32(highs), 128 * _mm512_reduce_add_epi32(lows)}};
}

// Up to ROWS rows against one panel. With constant sizes, the at most 24 sums stay in registers.
VNNI INLINE void multiply(int count, const uint8_t *panel, const uint8_t *next, const int8_t *bytes, const Row *rows,
                          long inputs, const float *scales, const float *biases, long width, float *out, long outputs) {
    __m512i sums[2 * ROWS][VECTORS];
#pragma GCC unroll 8
    for (int part = 0; part < 2 * count; part++)
#pragma GCC unroll 3
        for (int v = 0; v < VECTORS; v++) sums[part][v] = _mm512_set1_epi32(-rows[part / 2].offset[part % 2]);
    for (long k = 0; k < inputs; k += 4) {
        __m512i weights[VECTORS];
        __builtin_prefetch(next + k * PANEL / 2, 0, 2), __builtin_prefetch(next + k * PANEL / 2 + 48, 0, 2);
#pragma GCC unroll 3
        for (int v = 0; v < VECTORS; v++) weights[v] = _mm512_loadu_si512(panel + k * PANEL + 4 * LANES * v);
#pragma GCC unroll 8
        for (int part = 0; part < 2 * count; part++) {
            __m512i four = _mm512_broadcastd_epi32(_mm_loadu_si32(bytes + part * inputs + k));
            // With the intrinsic, GCC copies each sum to another register and back.
#pragma GCC unroll 3
            for (int v = 0; v < VECTORS; v++)
                __asm__("vpdpbusd %2, %1, %0" : "+v"(sums[part][v]) : "v"(weights[v]), "v"(four));
        }
    }
#pragma GCC unroll 4
    for (int r = 0; r < count; r++)
#pragma GCC unroll 3
        for (int v = 0; v < VECTORS; v++) {
            __m512 sum = _mm512_cvtepi32_ps(sums[2 * r][v]) * 256 + _mm512_cvtepi32_ps(sums[2 * r + 1][v]);
            __m512 result = sum * rows[r].step * _mm512_loadu_ps(scales + v * LANES) + _mm512_loadu_ps(biases + v * LANES);
            _mm512_mask_storeu_ps(out + r * outputs + v * LANES, ((1L << width) - 1) >> v * LANES, result);
        }
}

// The weights are panels of PANEL outputs, each as [inputs / 4][PANEL][4], plus 128. `inputs` is a multiple of LANES.
VNNI void vnni_linear(const Linear *matrix, long rows, const float *in, float *out) {
    const uint8_t *weights = matrix->weights;
    const float *scales = matrix->scales, *biases = matrix->biases;
    long inputs = matrix->inputs, outputs = matrix->outputs;
    long panels = (outputs + PANEL - 1) / PANEL, panel_bytes = inputs * PANEL;
    int8_t *bytes = malloc(2 * rows * inputs);
    Row *facts = malloc(rows * sizeof *facts);
#pragma omp parallel
    {
#pragma omp for
        for (long row = 0; row < rows; row++)
            facts[row] = split(in + row * inputs, inputs, bytes + 2 * row * inputs, bytes + (2 * row + 1) * inputs);
#pragma omp for collapse(2) schedule(guided) nowait
        for (long block = 0; block < rows; block += ROW_BLOCK)
            for (long panel = 0; panel < panels; panel++)
                for (long row = block; row < MIN(rows, block + ROW_BLOCK); row += ROWS) {
                    const uint8_t *own = weights + panel * panel_bytes;
                    // Each four rows fetch half of the next panel, so that memory is never idle while decoding.
                    const uint8_t *next = own + panel_bytes + (row & ROWS) / ROWS * (panel_bytes / 2);
                    long count = MIN(ROWS, rows - row), first = panel * PANEL;
#define MULTIPLY_ROWS(n)                                                                                         \
    if (count == n)                                                                                              \
    multiply(n, own, next, bytes + 2 * row * inputs, facts + row, inputs, scales + first, biases + first,        \
             MIN(PANEL, outputs - first), out + row * outputs + first, outputs)
                    MULTIPLY_ROWS(4); MULTIPLY_ROWS(3); MULTIPLY_ROWS(2); MULTIPLY_ROWS(1);
                }
    }
    free(bytes), free(facts);
}
