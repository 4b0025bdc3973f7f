// Random numbers for one row. Each is a hash of the row's key and a counter, so a vector of them takes a few
// multiplies.
#pragma once

#include "../../simd/trigonometry.hpp"
#include "../../simd/warp.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Random {
    using V = Vec<T>;
    using Words = typename WordsFor<T>::Unsigned;
    using Integers = typename WordsFor<T>::Signed;

  public:
    void restart(uint64_t key) {
        counters_ = uint32_t(key) + Words(__builtin_convertvector(lane_numbers<T>(), Integers));
        key_ = uint32_t(key >> 32);
    }

    // In (0, 1), with neither end.
    FASTINV_INLINE V uniform() {
        counters_ += uint32_t(lanes<T>);
        const Words words = mixed(mixed(counters_) ^ key_);
        return (__builtin_convertvector(Integers(words >> 9), V) + T(0.5)) * T(0x1p-23);
    }

    // Box and Muller's method, which gives two at a time.
    template <class Item> FASTINV_INLINE void normals(Item *values, size_t count) {
        for (size_t k = 0; k < count; k += 2) {
            const V radius = sqrt(-2 * log(uniform())), angle = T(6.283185307179586) * uniform();
            values[k] = radius * cos(angle);
            if (k + 1 < count) values[k + 1] = radius * sin(angle);
        }
    }

    // Each pair of degrees is an exponential, and so a few of them are the logarithm of one product.
    FASTINV_INLINE V chi_square(size_t degrees) {
        V sum{}, odd{};
        normals(&odd, degrees % 2);
        for (size_t pair = 0; pair < degrees / 2;) {
            V product = uniform();
            while (++pair % 5 && pair < degrees / 2) product *= uniform();
            sum -= 2 * log(product);
        }
        return sum + odd * odd;
    }

  private:
    // The finaliser of MurmurHash3.
    static FASTINV_INLINE Words mixed(Words words) {
        words = (words ^ words >> 16) * 0x85ebca6bu;
        words = (words ^ words >> 13) * 0xc2b2ae35u;
        return words ^ words >> 16;
    }

    Words counters_{};
    uint32_t key_ = 0;
};

}  // namespace fastinv::FASTINV_ISA
