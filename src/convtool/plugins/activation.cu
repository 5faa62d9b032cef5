// y = activation(x + addend), for GELU and PReLU. Arithmetic is fp32 whatever the tensors hold.
//
// The macros TYPE, ACTIVATION, ADDEND, SLOPE, THREADS and PACKS choose one variant. There are no
// includes, so NVRTC needs no CUDA toolkit.

typedef unsigned long long Index;

enum Activation { GELU_ERF, GELU_TANH, PRELU };

// How an operand lies under consecutive elements of x. launch.py picks the cheapest that fits.
enum Access {
    ABSENT,
    SCALAR,  // one value for all
    FULL,    // as many values as x
    ROWS,    // a row that repeats, and is a whole number of packs long
    PLANES,  // each value covers a pack or more, so a pack sees at most two
    ANY,
};

struct Fp32 { float value; };
struct Fp16 { unsigned short bits; };
struct Bf16 { unsigned short bits; };

#ifdef __CUDA_ARCH__  // all that is particular to a GPU; the tests bring a CPU's version
__device__ float fast_exp2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
__device__ float fast_reciprocal(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
__device__ float widen(Fp16 x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
    return y;
}
__device__ float widen(Bf16 x) {
    float y;
    asm("mov.b32 %0, {0, %1};" : "=f"(y) : "h"(x.bits));
    return y;
}
__device__ void round_into(Fp16& y, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); }
__device__ void round_into(Bf16& y, float x) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); }
__device__ void store_words(void* to, const unsigned* w) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                 :: "l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
}
#endif

__device__ float widen(Fp32 x) { return x.value; }
__device__ void round_into(Fp32& y, float x) { y.value = x; }

// Division as a multiplication, exact below 2^63. A GPU has no instruction that divides.
struct Divisor {
    Index value, multiplier, shift;
    __device__ Index quotient(Index n) const { return __umul64hi(2 * n, multiplier) >> unsigned(shift); }
    __device__ Index remainder(Index n) const { return n - quotient(n) * value; }
};

// Element i of x goes with data[i / plane % length].
struct Operand {
    const TYPE* data;
    Divisor plane, length;
};

struct Arguments {
    const TYPE* x;
    TYPE* y;
    Index count;
    Operand addend, slope;
};

template <int N>
struct alignas(N * sizeof(TYPE)) Pack {
    TYPE at[N];
};

template <int N>
__device__ Pack<N> load(const TYPE* from) {
    return *reinterpret_cast<const Pack<N>*>(from);
}

// Left to itself, the compiler splits some of the wide stores.
template <int N>
__device__ void store(TYPE* to, const Pack<N>& pack) {
    if constexpr (N == 1) {
        *to = pack.at[0];
    } else {
        unsigned words[4];
        memcpy(words, &pack, sizeof words);
        store_words(to, words);
    }
}

// The operand's values for the N elements of x from `first` on.
template <int N, Access ACCESS>
__device__ Pack<N> gather(const Operand& operand, Index first) {
    Pack<N> pack = {};
    if (ACCESS == ABSENT) return pack;
    if (ACCESS == FULL) return load<N>(operand.data + first);
    if (ACCESS == ROWS) return load<N>(operand.data + operand.length.remainder(first));
    if (ACCESS == SCALAR) {
        for (int k = 0; k < N; ++k) pack.at[k] = operand.data[0];
        return pack;
    }
    const Index plane = operand.plane.value, length = operand.length.value;
    const Index planes_before = operand.plane.quotient(first);
    Index index = operand.length.remainder(planes_before);
    const Index left_in_plane = (planes_before + 1) * plane - first;
    int left = left_in_plane < N ? int(left_in_plane) : N;
    if (ACCESS == PLANES) {
        const TYPE own = operand.data[index], next = operand.data[index + 1 < length ? index + 1 : 0];
        for (int k = 0; k < N; ++k) pack.at[k] = k < left ? own : next;
    } else if (plane == 1 && index + N <= length) {
        for (int k = 0; k < N; ++k) pack.at[k] = operand.data[index + k];
    } else {
        for (int k = 0; k < N; ++k) {
            pack.at[k] = operand.data[index];
            if (--left == 0) {
                left = int(plane);
                index = index + 1 < length ? index + 1 : 0;
            }
        }
    }
    return pack;
}

// x * Phi(x). At full bandwidth there is no time for erff(), so log2(Phi(-|x|)) is a minimax
// polynomial, which gives Phi to 5e-8. It keeps falling for large |x|, and so needs no clamp.
__device__ float gelu_erf(float x) {
    const float a = fabsf(x);
    float p = -1.18121909e-6f;
    p = fmaf(p, a, 1.98876896e-5f);
    p = fmaf(p, a, -9.61385449e-5f);
    p = fmaf(p, a, -3.45107372e-4f);
    p = fmaf(p, a, 7.3181591e-3f);
    p = fmaf(p, a, -5.26562817e-2f);
    p = fmaf(p, a, -0.459162533f);
    p = fmaf(p, a, -1.15110946f);
    const float tail = fast_exp2(fmaf(p, a, -1.0f));
    return x * (x > 0.0f ? 1.0f - tail : tail);
}

// x * (1 + tanh(u)) / 2 = x / (1 + exp(-2u)), where u = sqrt(2 / pi) * (x + 0.044715 x^3).
__device__ float gelu_tanh(float x) {
    constexpr double SCALE = -2 * 0.7978845608028654 * 1.4426950408889634;  // the last is log2(e)
    const float exponent = x * fmaf(x * x, float(SCALE * 0.044715), float(SCALE));
    return x * fast_reciprocal(1.0f + fast_exp2(exponent));
}

__device__ float activate(float x, float slope) {
    if (ACTIVATION == GELU_ERF) return gelu_erf(x);
    if (ACTIVATION == GELU_TANH) return gelu_tanh(x);
    return x < 0.0f ? x * slope : x;
}

// One thread's share: COUNT packs of N elements, a block's width apart. In place of a pack beyond
// `end` it does its first again: with no branch between them, all loads are in flight together.
template <int N, int COUNT>
__device__ void process(const Arguments& args, Index start, Index end) {
    if (start >= end) return;
    Index first[COUNT];
    Pack<N> x[COUNT], addend[COUNT], slope[COUNT];
#pragma unroll
    for (int p = 0; p < COUNT; ++p) {
        first[p] = start + p * THREADS * N < end ? start + p * THREADS * N : start;
        x[p] = load<N>(args.x + first[p]);
        addend[p] = gather<N, ADDEND>(args.addend, first[p]);
        slope[p] = gather<N, SLOPE>(args.slope, first[p]);
    }
#pragma unroll
    for (int p = 0; p < COUNT; ++p) {
        Pack<N> y;
#pragma unroll
        for (int k = 0; k < N; ++k) {
            float sum = widen(x[p].at[k]);
            if (ADDEND != ABSENT) sum += widen(addend[p].at[k]);
            round_into(y.at[k], activate(sum, widen(slope[p].at[k])));
        }
        store(args.y + first[p], y);
    }
}

constexpr int WIDTH = 16 / sizeof(TYPE);

// For pointers that are multiples of 16. The first block also does what is left of the last pack.
extern "C" __global__ void __launch_bounds__(THREADS) convtool_aligned(const Arguments args) {
    const Index whole = args.count / WIDTH * WIDTH;
    process<WIDTH, PACKS>(args, (Index(blockIdx.x) * THREADS * PACKS + threadIdx.x) * WIDTH, whole);
    if (blockIdx.x == 0) process<1, 1>(args, whole + threadIdx.x, args.count);
}

// A block covers the same elements as above, one at a time.
extern "C" __global__ void __launch_bounds__(THREADS) convtool_unaligned(const Arguments args) {
    const Index start = Index(blockIdx.x) * THREADS * PACKS * WIDTH + threadIdx.x;
    for (int part = 0; part < PACKS * WIDTH; part += 4) process<1, 4>(args, start + part * THREADS, args.count);
}
