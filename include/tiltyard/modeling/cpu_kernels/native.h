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

// The widest vectors that the processor has.
#ifdef __AVX512F__
enum { WIDTH = 16 };
#define larger _mm512_max_ps
#else
enum { WIDTH = 8 };
#define larger _mm256_max_ps
#endif
typedef float Vector __attribute__((vector_size(4 * WIDTH)));
typedef int32_t Bits __attribute__((vector_size(4 * WIDTH)));

INLINE Vector all(float x) { return x - (Vector){0}; }
INLINE Vector where(Bits mask, Vector yes, Vector no) { return (Vector)((mask & (Bits)yes) | (~mask & (Bits)no)); }

// 2 to the power x, for x <= 0, to a few parts in ten million. Far below, and so where masked, it is exactly 0.
INLINE Vector exp2_of(Vector x) {
    Vector rounded = x + 0x1.8p23f, y = (x - (rounded - 0x1.8p23f)) * (float)M_LN2;  // the sum's low bits are the whole part
    Vector series = 1 + y * (1 + y * (1 / 2.f + y * (1 / 6.f + y * (1 / 24.f + y * (1 / 120.f + y * (1 / 720.f))))));
    return (Vector)(((Bits)series + ((Bits)rounded << 23)) & (x > -80));
}
