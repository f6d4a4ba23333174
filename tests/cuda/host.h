// Just enough CUDA for our kernels to run on the CPU. Threads run one after another. In a kernel that
// shuffles, each member of a team has a stack of its own, and at a barrier it gives way to the next.
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __builtin_assume(fact)
#define __shared__ static
#define UNARY(name) extern "C" double name(double) noexcept; extern "C" float name##f(float) noexcept;
#define BINARY(name) extern "C" double name(double, double) noexcept; extern "C" float name##f(float, float) noexcept;
UNARY(exp) UNARY(log) UNARY(log1p) UNARY(sqrt) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(tanh) UNARY(erf)
UNARY(log2) UNARY(log10) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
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
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
template <class T> void atomicAdd(T* cell, T term) { *cell += term; }

struct Place { unsigned x, y; };
static Place threadIdx, blockIdx, blockDim, gridDim;
static unsigned team, member;
static void (*running)(void**);
static void** arguments;

// The compiler's own jumps, as `swapcontext` makes a system call and the sanitizer does not follow it.
#define UNWATCHED __attribute__((noinline, no_sanitize_address))
static struct { void* resume[5]; bool has_stack, is_done; } members[1024], scheduler;
UNWATCHED static void jump(void** to) { __builtin_longjmp(to, 1); }
UNWATCHED static void give_way(void** from, void** to) { if (!__builtin_setjmp(from)) jump(to); }

inline void __syncthreads() {
    unsigned own = threadIdx.x;
    give_way(members[member].resume, scheduler.resume);
    threadIdx.x = own;
}

template <class T> T __shfl_xor_sync(unsigned, T value, int gap) {
    static T lanes[1024];
    lanes[threadIdx.x % team] = value;
    __syncthreads();
    value = lanes[(threadIdx.x % team) ^ gap];
    __syncthreads();
    return value;
}

// One thread plays the same member of every team in a block.
static void play() {
    for (threadIdx.x = member; threadIdx.x < blockDim.x; threadIdx.x += team) running(arguments);
}

static void play_for_ever() {
    for (;; __syncthreads()) play(), members[member].is_done = true;
}

UNWATCHED static void start_member() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = __builtin_malloc(1 << 18), .ss_size = 1 << 18};
    makecontext(&context, play_for_ever, 0);
    members[member].has_stack = true;
    if (!__builtin_setjmp(scheduler.resume)) setcontext(&context);
}

static void play_in_turns() {
    for (member = 0; member < team; member++) members[member].is_done = false;
    while (!members[0].is_done) {
        for (member = 0; member < team; member++) {
            if (members[member].has_stack) give_way(scheduler.resume, members[member].resume);
            else start_member();
        }
        for (member = 0; member < team; member++) {
            if (members[member].is_done != members[0].is_done) __builtin_trap();  // On a GPU the others would hang.
        }
    }
}

// The rows of a grid run last to first, since nothing may depend on their order.
extern "C" void launch(void (*kernel)(void**), void** given, int blocks, int rows, int threads, int size, int meets) {
    running = kernel, arguments = given, gridDim.x = blocks, blockDim.x = threads, team = size;
    for (blockIdx.y = rows; blockIdx.y--;) {
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
            if (meets) play_in_turns();
            else for (member = 0; member < team; member++) play();
        }
    }
}
