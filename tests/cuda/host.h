// Just enough CUDA for our kernels to run on the CPU. Threads run one after another,
// except in a kernel that shuffles, where the threads of a team meet at a barrier.
#include <pthread.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __builtin_assume(fact)
#define __shared__ static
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

struct Place { unsigned x, y; };
static thread_local Place threadIdx;
static Place blockIdx, blockDim, gridDim;
static unsigned team;
static pthread_barrier_t meeting;
static void (*running)(void**);
static void** arguments;

inline void __syncthreads() { pthread_barrier_wait(&meeting); }

template <class T> T __shfl_xor_sync(unsigned, T value, int gap) {
    static T lanes[1024];
    lanes[threadIdx.x % team] = value;
    pthread_barrier_wait(&meeting);
    value = lanes[(threadIdx.x % team) ^ gap];
    pthread_barrier_wait(&meeting);
    return value;
}

// One thread plays the same member of every team in a block.
static void* play(void* member) {
    for (threadIdx.x = (unsigned long)member; threadIdx.x < blockDim.x; threadIdx.x += team) running(arguments);
    return nullptr;
}

// The rows of a grid run last to first, since nothing may depend on their order.
extern "C" void launch(void (*kernel)(void**), void** given, int blocks, int rows, int threads, int size, int meets) {
    running = kernel, arguments = given, gridDim.x = blocks, blockDim.x = threads, team = size;
    pthread_t members[1024];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 18);
    pthread_barrier_init(&meeting, nullptr, team);
    for (blockIdx.y = rows; blockIdx.y--;) {
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
            for (long member = 0; member < team; member++) {
                if (meets) pthread_create(&members[member], &small, play, (void*)member);
                else play((void*)member);
            }
            for (unsigned member = 0; meets && member < team; member++) pthread_join(members[member], nullptr);
        }
    }
}
