// Just enough CUDA for our kernels to run on the CPU. Threads run one after another,
// except in a kernel that shuffles, where the 32 threads of a warp meet at a barrier.
#include <pthread.h>

#define __global__
#define UNARY(name) extern "C" double name(double) noexcept; extern "C" float name##f(float) noexcept;
#define BINARY(name) extern "C" double name(double, double) noexcept; extern "C" float name##f(float, float) noexcept;
UNARY(exp) UNARY(log) UNARY(log1p) UNARY(sqrt) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(tanh) UNARY(erf)
UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) BINARY(pow) BINARY(fmod) BINARY(atan2)
extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

typedef _Float16 __half;
inline float __half2float(__half x) { return x; }
inline __half __float2half(float x) { return x; }
inline __half __double2half(double x) { return x; }
struct __nv_bfloat16 { unsigned short bits; };
inline float __bfloat162float(__nv_bfloat16 x) { return __builtin_bit_cast(float, (unsigned)x.bits << 16); }
inline __nv_bfloat16 __float2bfloat16(float x) {
    unsigned bits = __builtin_bit_cast(unsigned, x);
    return {(unsigned short)(x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}
inline __nv_bfloat16 __double2bfloat16(double x) { return __float2bfloat16(x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
template <class T> void atomicAdd(T* cell, T term) { *cell += term; }

struct Place { unsigned x; };
static thread_local Place threadIdx;
static Place blockIdx, blockDim, gridDim;
static pthread_barrier_t meeting;
static void (*running)(void**);
static void** arguments;

template <class T> T __shfl_xor_sync(unsigned, T value, int gap) {
    static T lanes[32];
    lanes[threadIdx.x % 32] = value;
    pthread_barrier_wait(&meeting);
    value = lanes[(threadIdx.x % 32) ^ gap];
    pthread_barrier_wait(&meeting);
    return value;
}

// One thread plays the same lane of every warp in a block.
static void* play_lane(void* lane) {
    for (threadIdx.x = (unsigned long)lane; threadIdx.x < blockDim.x; threadIdx.x += 32) running(arguments);
    return nullptr;
}

extern "C" void launch(void (*kernel)(void**), void** given, int blocks, int threads, int shuffles) {
    running = kernel, arguments = given, gridDim.x = blocks, blockDim.x = threads;
    pthread_t lanes[32];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 18);
    pthread_barrier_init(&meeting, nullptr, 32);
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
        for (long lane = 0; lane < 32; lane++) {
            if (shuffles) pthread_create(&lanes[lane], &small, play_lane, (void*)lane);
            else play_lane((void*)lane);
        }
        for (int lane = 0; shuffles && lane < 32; lane++) pthread_join(lanes[lane], nullptr);
    }
}
