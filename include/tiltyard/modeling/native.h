// What the C files share. native.py compiles them, and declares each struct again.

#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

// A matrix of integers, in the order that its kernel reads. `scales` and `biases` are padded to whole panels.
typedef struct Linear {
    void (*kernel)(const struct Linear *, long rows, const float *in, float *out);
    const void *weights;
    const float *scales, *biases;
    long inputs, outputs, weight_bytes;
    float largest_norm;  // of a row of 16-bit inputs, if no sum is to overflow
} Linear;

typedef struct {
    const float *weight;
    float epsilon;
    long size;
} Norm;

void rms_norm(const Norm *norm, long rows, const float *in, float *out);
void attend(const float *query, long token_step, long head_step, long tokens, long heads, long size, float scale,
            const float *cache, long kv_heads, long capacity, const int64_t *owners, long filled, float *out);

// 2 to the power x, for x <= 0, to a few parts in ten million. Far below, and so where masked, it is exactly 0.
INLINE __m256 exp2_of(__m256 x) {
    __m256 counts = _mm256_cmp_ps(x, _mm256_set1_ps(-80), _CMP_GT_OQ);
    x = _mm256_and_ps(x, counts);
    __m256 whole = _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC), y = (x - whole) * (float)M_LN2;
    __m256 series = 1 + y * (1 + y * (1 / 2.f + y * (1 / 6.f + y * (1 / 24.f + y * (1 / 120.f + y * (1 / 720.f))))));
    __m256i exponent = _mm256_slli_epi32(_mm256_cvtps_epi32(whole), 23);
    return _mm256_and_ps((__m256)_mm256_add_epi32((__m256i)series, exponent), counts);
}
