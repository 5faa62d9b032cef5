// Runs activation.cu on a CPU, one thread after another.
#include <math.h>
#include <string.h>

#define __device__ inline
#define __global__
#define __launch_bounds__(threads)

static struct { unsigned x; } blockIdx, threadIdx;

template <class To, class From> To same_bits(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline float fast_exp2(float x) { return exp2f(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline void store_words(void* to, const unsigned* words) { memcpy(to, words, 16); }
struct Fp16;
struct Bf16;
float widen(Fp16), widen(Bf16);
void round_into(Fp16&, float), round_into(Bf16&, float);

#include "activation.cu"

float widen(Fp16 x) { return same_bits<_Float16>(x.bits); }
float widen(Bf16 x) { return same_bits<float>(unsigned(x.bits) << 16); }
void round_into(Fp16& y, float x) { y.bits = same_bits<unsigned short>(_Float16(x)); }
void round_into(Bf16& y, float x) {
    const unsigned bits = same_bits<unsigned>(x);
    y.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

extern "C" void run(void kernel(Arguments), const Arguments* args, unsigned first_block, unsigned end_block) {
    for (blockIdx.x = first_block; blockIdx.x < end_block; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < THREADS; ++threadIdx.x) kernel(*args);
}
