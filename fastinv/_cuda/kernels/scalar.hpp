// Stands in for the core's simd folder, with one row in a thread: a vector is a number, and a mask is a bool.
// The core's activations, functions, heads and iterations then compile as they are.

#include "integers.hpp"

#include "../../_native/core.h"

#define FASTINV_ISA cuda
#define FASTINV_INLINE __forceinline__
// NVRTC lacks these.
#define __builtin_asinh asinh
#define __builtin_ctz(word) (__ffs(word) - 1)
#define __builtin_exp exp
#define __builtin_fabs fabs
#define __builtin_floor floor
#define __builtin_isfinite is_finite
#define __builtin_isnan std::isnan
#define __builtin_log log
#define __builtin_sinh sinh
#define __builtin_sqrt sqrt
#define __builtin_tgamma tgamma
#define __is_same(A, B) is_same<A, B>

namespace fastinv {

template <class T> using Vec = T;
template <class T> using Mask = bool;
template <class T> using Element = T;

template <class T> struct Format {
    static constexpr T epsilon = sizeof(T) == 4 ? 0x1p-23 : 0x1p-52, smallest = sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022;
    static constexpr T largest = sizeof(T) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
};

#if defined(__CUDACC_RTC__)
constexpr double infinity = 1.0 / 0.0, not_a_number = 0.0 / 0.0;
#else
constexpr double infinity = __builtin_inf(), not_a_number = __builtin_nan("");
#endif
static_assert(float(infinity) > 0x1.fffffep127f && -infinity < -0x1.fffffffffffffp1023);

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

template <bool IsFirst, class A, class B> struct Choice {
    using Type = A;
};
template <class A, class B> struct Choice<false, A, B> {
    using Type = B;
};
template <bool IsFirst, class A, class B> using Either = typename Choice<IsFirst, A, B>::Type;

template <class T> FASTINV_INLINE T splat(T value) { return value; }

// Both give `b` where either is NaN, as the core's do. CUDA's own would drop the NaN.
template <class T> constexpr T min(T a, T b) { return a < b ? a : b; }
template <class T> constexpr T max(T a, T b) { return a > b ? a : b; }
template <class T> constexpr T clip(T value, T low, T high) { return min(high, max(low, value)); }
template <class T> constexpr T clamp(T value, T low, T high) { return clip(value, low, high); }
constexpr size_t ceil_div(size_t count, size_t step) { return (count + step - 1) / step; }

template <class T> FASTINV_INLINE T abs(T x) { return fabs(x); }
template <class T> FASTINV_INLINE bool is_finite(T x) { return abs(x) < T(infinity); }
template <class T> FASTINV_INLINE T with_sign_of(T source, T magnitude) { return copysign(magnitude, source); }
template <class T> FASTINV_INLINE T expm1_of_negative(T x) { return expm1(x); }
template <class T> FASTINV_INLINE T pow(T x, double exponent) { return T(::pow(double(x), exponent)); }

FASTINV_INLINE float tanh(float x) { return ::tanh(x); }

// By the formula of simd/math.hpp. CUDA's own takes three times as many instructions, since a warp takes both of its
// branches. It is a call, or a copy for each feature would overflow the cache for instructions.
static __noinline__ double tanh(double x) {
    constexpr double half_ln2 = 0.346573590279972654709, shift = 0x3p51 + 1023;
    const double size = min(20.0, abs(x)), shifted = fma(size, 1 / half_ln2, shift);
    const double r = fma(shifted - shift, -half_ln2, size), square = r * r;
    const double odd = fma(square * r, fma(square, 1.0 / 495, 4.0 / 33), r);
    const double even_tail = fma(fma(square, 1.0 / 10395, 2.0 / 99), square, 5.0 / 11);
    const double grown = __longlong_as_double(uint64_t(__double_as_longlong(shifted)) << 52) - 1;
    const double above = fma(grown, fma(square, even_tail, odd), fma(2.0, odd, grown));
    return copysign(above / fma(2.0, fma(square, even_tail, 1.0) - odd, above), x);
}

template <class T> FASTINV_INLINE T sigmoid(T x, T &slope) {
    const T small = exp(-abs(x)), upper = 1 / (1 + small), lower = small * upper;
    slope = upper * lower;
    return x > 0 ? upper : lower;
}

template <class T> FASTINV_INLINE T normal_cdf(T x, T &density) {
    density = exp(T(-0.5) * x * x) * T(0.398942280401432677940);
    return erfc(x * T(-0.707106781186547524401)) / 2;
}

template <class T> FASTINV_INLINE T erf(T x, T &slope) {
    slope = exp(-x * x) * T(1.12837916709551257390);
    return ::erf(x);
}

}  // namespace fastinv
