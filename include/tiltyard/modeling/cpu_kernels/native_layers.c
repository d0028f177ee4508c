// All the decoder layers of a model of Llama's shape, in one call. From Python, a decoding step spends a third of its
// time between the kernels, and the other threads fall asleep there.

#include "native.h"

enum { QUERY, KEY, VALUE, OUTPUT, GATE, UP, DOWN, PROJECTIONS };
enum { LANES = 8, ROWS = 4, COLUMNS = 2 * LANES, FEW_ROWS = 48 };

typedef struct {
    const Linear *projections[PROJECTIONS];
    const Norm *attention_norm, *mlp_norm, *query_norm, *key_norm;  // the last two may be NULL
} Layer;

typedef struct {
    const float *down, *up;  // [inputs][rank] and [rank][outputs]
    long rank;               // 0 where the adapter has no matrices
} Lora;

typedef struct {
    float **caches;  // one for each layer, as `attend` takes it
    const int64_t *owners;
    const Lora *loras;  // [layers][PROJECTIONS], or NULL
    long first_row, tokens, filled, capacity;
} Request;

typedef struct {
    const Layer *layers;
    const Request *requests;
    const float *cos, *sin;  // [rows][head_size]
    long layer_count, request_count, rows, head_size;
    float scale;
} Pass;

// out += left times right, for up to ROWS rows.
static void add_product(long rows, long depth, long width, const float *left, const float *right, float *out) {
    for (long column = 0; column < width; column += COLUMNS) {
        __m256 sums[ROWS][2] = {0};
        __m256i inside[2];
        for (int v = 0; v < 2; v++)
            inside[v] = _mm256_cmpgt_epi32(_mm256_set1_epi32(width - column - v * LANES),
                                           _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        for (long k = 0; k < depth; k++)
            for (int v = 0; v < 2; v++) {
                __m256 factors = _mm256_maskload_ps(right + k * width + column + v * LANES, inside[v]);
                for (int r = 0; r < ROWS; r++) sums[r][v] += left[MIN(r, rows - 1) * depth + k] * factors;
            }
        float tile[ROWS][COLUMNS];
        memcpy(tile, sums, sizeof tile);
        for (long r = 0; r < rows; r++)
            for (long i = 0; i < MIN(COLUMNS, width - column); i++) out[r * width + column + i] += tile[r][i];
    }
}

static void project(const Pass *pass, long layer, int which, const float *in, float *out) {
    const Linear *linear = pass->layers[layer].projections[which];
    linear->kernel(linear, pass->rows, in, out);
    for (const Request *request = pass->requests; request < pass->requests + pass->request_count; request++) {
        const Lora *lora = request->loras ? request->loras + layer * PROJECTIONS + which : NULL;
        if (!lora || !lora->rank) continue;
        long end = request->first_row + request->tokens;
#pragma omp parallel for if (request->tokens > ROWS)
        for (long row = request->first_row; row < end; row += ROWS) {
            long count = MIN(ROWS, end - row);
            float narrow[ROWS * lora->rank];
            memset(narrow, 0, sizeof narrow);
            add_product(count, linear->inputs, lora->rank, in + row * linear->inputs, lora->down, narrow);
            add_product(count, lora->rank, linear->outputs, narrow, lora->up, out + row * linear->outputs);
        }
    }
}

// The rotary embedding of one head. `out` may be `in`.
INLINE void rotate(const Pass *pass, long row, const float *in, float *out) {
    long half = pass->head_size / 2;
    const float *cos = pass->cos + row * pass->head_size, *sin = pass->sin + row * pass->head_size;
#pragma omp simd
    for (long i = 0; i < half; i++) {
        float first = in[i], second = in[half + i];
        out[i] = first * cos[i] - second * sin[i];
        out[half + i] = second * cos[half + i] + first * sin[half + i];
    }
}

// Adds each request's new keys and values to its cache.
static void store(const Pass *pass, long layer, const float *in, float *keys, float *values) {
    const Layer *own = pass->layers + layer;
    long size = pass->head_size, kv_heads = own->projections[KEY]->outputs / size;
    project(pass, layer, KEY, in, keys), project(pass, layer, VALUE, in, values);
    if (own->key_norm) rms_norm(own->key_norm, pass->rows * kv_heads, keys, keys);
    for (const Request *request = pass->requests; request < pass->requests + pass->request_count; request++)
#pragma omp parallel for if (request->tokens > FEW_ROWS)
        for (long token = 0; token < request->tokens; token++)
            for (long head = 0; head < kv_heads; head++) {
                long row = request->first_row + token, at = (row * kv_heads + head) * size;
                float *slot = request->caches[layer] + (head * request->capacity + request->filled + token) * size;
                rotate(pass, row, keys + at, slot);
                memcpy(slot + kv_heads * request->capacity * size, values + at, size * sizeof *values);
            }
}

// Each request attends to all that its cache has. `out` may be `in`.
static void attention(const Pass *pass, long layer, const float *in, float *queries, float *out) {
    const Layer *own = pass->layers + layer;
    long size = pass->head_size;
    long heads = own->projections[QUERY]->outputs / size, kv_heads = own->projections[KEY]->outputs / size;
    project(pass, layer, QUERY, in, queries);
    if (own->query_norm) rms_norm(own->query_norm, pass->rows * heads, queries, queries);
#pragma omp parallel for if (pass->rows > FEW_ROWS)
    for (long head = 0; head < pass->rows * heads; head++)
        rotate(pass, head / heads, queries + head * size, queries + head * size);
    for (const Request *request = pass->requests; request < pass->requests + pass->request_count; request++) {
        long at = request->first_row * heads * size;
        attend(queries + at, heads * size, size, request->tokens, heads, size, pass->scale, request->caches[layer],
               kv_heads, request->capacity, request->owners, request->filled, out + at);
    }
}

// gates = silu(gates) * ups, up to the end of the last vector
static void activate(long rows, long width, Vector *gates, const Vector *ups) {
#pragma omp parallel for if (rows > FEW_ROWS)
    for (long i = 0; i < (rows * width + WIDTH - 1) / WIDTH; i++) {
        Vector x = gates[i], decay = exp2_of(larger(x, -x) * -(float)M_LOG2E);
        gates[i] = x * (where(x < 0, decay, all(1)) / (1 + decay)) * ups[i];
    }
}

static void add(long rows, long width, const float *change, float *restrict hidden) {
#pragma omp parallel for if (rows > FEW_ROWS)
    for (long i = 0; i < rows * width; i++) hidden[i] += change[i];
}

// Changes `hidden` in place, of which only the last `kept` rows are then of use. With several requests, those are all.
// `scratch` has room for three times the rows at `widest`, and both suit whole vectors.
void run_layers(const Pass *whole, float *hidden, long kept, float *scratch, long widest) {
    Pass pass = *whole;
    Request end = pass.requests[0];
    float *a = scratch, *b = a + pass.rows * widest, *c = b + pass.rows * widest;
    for (long layer = 0; layer < pass.layer_count; layer++) {
        const Layer *own = pass.layers + layer;
        long width = own->mlp_norm->size, skipped = layer == pass.layer_count - 1 ? pass.rows - kept : 0;
        rms_norm(own->attention_norm, pass.rows, hidden, a);
        store(&pass, layer, a, b, c);
        if (skipped) {  // no later layer reads the other rows
            end.tokens = pass.rows = kept, end.filled += skipped, pass.requests = &end;
            pass.cos += skipped * pass.head_size, pass.sin += skipped * pass.head_size, hidden += skipped * width;
        }
        attention(&pass, layer, a + skipped * width, b, a);
        project(&pass, layer, OUTPUT, a, b);
        add(pass.rows, width, b, hidden);

        rms_norm(own->mlp_norm, pass.rows, hidden, a);
        project(&pass, layer, GATE, a, b), project(&pass, layer, UP, a, c);
        activate(pass.rows, own->projections[GATE]->outputs, (Vector *)b, (Vector *)c);
        project(&pass, layer, DOWN, b, a);
        add(pass.rows, width, a, hidden);
    }
}
