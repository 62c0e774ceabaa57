// Jumps ahead in cuRAND's default generator. A step is linear in the 160 bits of its state, so many
// steps are a power of one matrix of bits.
#pragma once

#include <opbook/sim/libraries.h>

#include <array>
#include <vector>

namespace opbook::sim {

using XorwowState = std::array<unsigned, 5>;
using Jump = std::array<XorwowState, 160>;  // what each bit alone becomes

inline XorwowState jumped(const Jump& jump, const XorwowState& state) {
  XorwowState result = {};
  for (int word = 0; word < 5; ++word) {
    for (unsigned rest = state[word]; rest; rest &= rest - 1) {
      const XorwowState& part = jump[32 * word + __builtin_ctz(rest)];
      for (int other = 0; other < 5; ++other) result[other] ^= part[other];
    }
  }
  return result;
}

constexpr int kStretchBits = 67;

// By 1, 2, 4 and so on steps.
inline std::vector<Jump> doubling_jumps() {
  std::vector<Jump> jumps(kStretchBits + 64);
  for (int bit = 0; bit < 160; ++bit) {
    XorwowState v = {};
    v[bit / 32] = 1u << bit % 32;
    const unsigned mixed = v[0] ^ v[0] >> 2;
    jumps[0][bit] = {v[1], v[2], v[3], v[4], v[4] ^ v[4] << 4 ^ mixed ^ mixed << 1};
  }
  for (size_t power = 1; power < jumps.size(); ++power) {
    const Jump& half = jumps[power - 1];
    for (int bit = 0; bit < 160; ++bit) jumps[power][bit] = jumped(half, half[bit]);
  }
  return jumps;
}

void opbook_skip_xorwow(unsigned (&words)[5], uint64_t numbers, uint64_t stretches) {
  static const auto& jumps = *new std::vector<Jump>(doubling_jumps());
  XorwowState state = std::to_array(words);
  for (; numbers; numbers &= numbers - 1) state = jumped(jumps[__builtin_ctzll(numbers)], state);
  for (; stretches; stretches &= stretches - 1) {
    state = jumped(jumps[kStretchBits + __builtin_ctzll(stretches)], state);
  }
  std::copy(state.begin(), state.end(), words);
}

}  // namespace opbook::sim
